"""Gives layers the whole image's statistics when the network runs on one tile.

A first pass, the survey, records each global statistic. Every tile then reuses the recorded values.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torch import Tensor

Span = tuple[float, float]
"""Where a tile starts and stops along one axis, as shares of the image."""
EVERYTHING: Span = (0, 1)


@dataclass
class View:
    statistics: deque[Tensor]
    """The statistics in the order that the network computes them. The survey appends, and a tile pops."""
    spans: tuple[Span, Span] | None = None
    """The tile's vertical and horizontal span, or None during the survey."""


_VIEW: ContextVar[View | None] = ContextVar("view", default=None)


@contextmanager
def viewing(view: View) -> Iterator[None]:
    token = _VIEW.set(view)
    try:
        yield
    finally:
        _VIEW.reset(token)


def of_whole_image(statistic: Tensor) -> Tensor:
    """`statistic` itself, except in a tile, which gets the value that the survey of its image found."""
    view = _VIEW.get()
    if view is None:
        return statistic
    if view.spans is None:
        view.statistics.append(statistic.clone())  # The network may go on to change it in place.
    elif view.statistics and (surveyed := view.statistics.popleft()).shape == statistic.shape:
        return surveyed.clone()
    return statistic


def spans() -> tuple[Span, Span]:
    view = _VIEW.get()
    return (view and view.spans) or (EVERYTHING, EVERYTHING)
