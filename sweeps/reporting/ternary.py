"""A ternary plot: mixtures of three sources as points in a triangle, over contours of the fitted score."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sweeps.config.simplex import Floats
from sweeps.reporting.chart import Box, Dot, Label, placed_labels, round_step

WIDTH, HEIGHT = 460, 440
CORNERS = np.array([[230, 46], [40, 375], [420, 375]], float)
GRID = 120
# From worst to best. report.css gives each theme a ramp that is also readable in greyscale.
COLOURS = tuple(f"var(--shade{index})" for index in range(8))


class Surface(NamedTuple):
    score: Callable[[Floats], Floats]
    """The fitted score of mixtures. It holds between the shares `low` and `high`."""
    low: Floats
    high: Floats
    least_as_good: float
    """The worst score that is as good as the answer's."""


@dataclass
class Shades:
    levels: list[float]
    """The scores at which one colour gives way to the next, worst first."""
    direction: int
    best: float
    """The best score in the plot, at which the legend ends."""

    def colour(self, score: float) -> str:
        return self.colours[sum(self.direction * score >= self.direction * level for level in self.levels)]

    @property
    def colours(self) -> tuple[str, ...]:
        return COLOURS[-len(self.levels) - 1 :]


@dataclass
class Ternary:
    sources: list[str]
    dots: list[Dot]
    labels: list[Label]
    grid: list[list[float]]
    ticks: list[tuple[float, float, int, str]]
    """The position of each percentage, the index of its source, and its text."""
    legend: Shades | None
    outline: str = ""
    """The SVG path around the mixtures that the fit covers."""
    bands: tuple[tuple[str, str], ...] = ()
    """Each colour's path, to be painted in order."""
    as_good: str = ""
    """The path around the mixtures that are as good as the answer."""


def shades(scores: Floats, direction: int) -> Shades:
    """Choose round contour levels. The worst tenth of the scores share one colour, as they matter least."""
    low, high = np.percentile(direction * scores, [10, 100])
    step = round_step(max(high - low, 1e-6) / len(COLOURS))
    # The best colour gets at least a third of a step, so that its area is visible.
    indices = range(math.ceil(low / step), math.ceil(high / step - 1 / 3))[1 - len(COLOURS) :]
    return Shades([direction * index * step for index in indices], direction, direction * high)


def ternary(
    sources: list[str],
    dots: list[Dot],
    shares: Floats,
    surface: Surface | None,
    direction: int,
    legend: Shades | None,
) -> Ternary:
    """Lay out `dots`, whose `y` is their score, at their `shares`. `direction` is -1 if lower is better."""
    places, heights = (shares @ CORNERS).round(1).tolist(), [dot.y for dot in dots]
    dots = [replace(dot, x=x, y=y) for dot, (x, y) in zip(dots, places, strict=True)]
    grid, ticks = [], []
    for share, source in itertools.product((0.2, 0.4, 0.6, 0.8), range(3)):
        ends = np.roll([[share, 1 - share, 0], [share, 0, 1 - share]], source, 1) @ CORNERS
        # Each line runs on past the edge to its percentage, so that the two are read together.
        outwards = (ends[0] - ends[1]) / np.linalg.norm(ends[0] - ends[1])
        grid.append(np.ravel([ends[0] + 9 * outwards, ends[1]]).round(1).tolist())
        x, y = (ends[0] + outwards * (25, 20)).round(1).tolist()
        ticks.append((x, y, source, f"{share:.0%}"))
    taken = [Box(x - 14, y - 7, 28, 14) for x, y, *_ in ticks]
    labels = placed_labels(
        [(d.x, d.y, d.label) for d in dots], Box(0, 22, WIDTH, HEIGHT - 44), taken, CORNERS.mean(0).tolist()
    )
    drawn = Ternary(sources, dots, labels, grid, ticks, legend)
    if surface is None:
        return drawn
    every = _shares_at(np.indices((GRID + 3, GRID + 3)).reshape(2, -1).T.astype(float))
    inside = np.minimum(every - surface.low, surface.high - every).min(1) + 1e-9
    if (inside > 0).any():
        scores = surface.score(every.clip(0))
        drawn.legend = legend = shades(np.append(scores[inside > 0], heights), direction)
        drawn.outline = _above(inside)
        paths = [drawn.outline, *(_above(direction * (scores - level)) for level in legend.levels)]
        drawn.bands = tuple(zip(legend.colours, paths, strict=True))
        drawn.as_good = _above(np.where(inside > 0, direction * (scores - surface.least_as_good), -1e9))
    return drawn


def _shares_at(cells: Floats) -> Floats:
    """The grid has a border of one cell, outside the triangle, in which every contour closes."""
    two = (cells - 1) / GRID
    return np.column_stack([two, 1 - two.sum(1)])


def _above(values: Floats) -> str:
    """The SVG path around the part of the grid where `values` is above zero."""
    from skimage.measure import find_contours  # Slow to import.

    closed = np.pad(values.reshape(GRID + 3, -1)[1:-1, 1:-1], 1, constant_values=-1e9)
    outlines = (_shares_at(each) @ CORNERS for each in find_contours(closed, 0))
    return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in outline) + "Z" for outline in outlines)
