"""A ternary plot: mixtures of three sources as points in a triangle, over contours of the fitted score."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sweeps.config.simplex import Floats
from sweeps.reporting.chart import Dot, placed_labels, round_step

WIDTH = 460
CORNERS = np.array([[230, 46], [40, 375], [420, 375]], float)
GRID = 120
# The colours darken evenly from worst to best, so the plot is also readable in greyscale.
COLOURS = ("#f3f7f6", "#e0efec", "#c8e4df", "#aad6d0", "#88c5c0", "#64b1af", "#419a9d", "#25818b")

Surface = tuple[Callable[[Floats], Floats], Floats, Floats]
"""The fitted score of mixtures, and the lowest and highest shares for which it holds."""


@dataclass
class Shades:
    levels: list[float]
    """The scores at which one colour gives way to the next, worst first."""
    direction: int

    def colour(self, score: float) -> str:
        return self.colours[sum(self.direction * score >= self.direction * level for level in self.levels)]

    @property
    def colours(self) -> tuple[str, ...]:
        return COLOURS[-len(self.levels) - 1 :]


@dataclass
class Ternary:
    sources: list[str]
    dots: list[Dot]
    labels: list[tuple[float, float, str]]
    grid: list[list[float]]
    legend: Shades | None
    outline: str = ""
    """The SVG path around the mixtures that the fit covers."""
    bands: tuple[tuple[str, str], ...] = ()
    """Each colour's path, to be painted in order."""


def shades(scores: Floats, higher_is_better: bool) -> Shades:
    """Choose round contour levels. The worst tenth of the scores share one colour, as they matter least."""
    direction = 1 if higher_is_better else -1
    low, high = np.percentile(direction * scores, [10, 100])
    step = round_step(max(high - low, 1e-6) / len(COLOURS))
    # The best colour gets at least a third of a step, so that its area is visible.
    indices = range(math.ceil(low / step), math.ceil(high / step - 1 / 3))[1 - len(COLOURS) :]
    return Shades([direction * index * step for index in indices], direction)


def ternary(
    sources: list[str],
    dots: list[Dot],
    shares: Floats,
    surface: Surface | None,
    higher_is_better: bool,
    legend: Shades | None,
) -> Ternary:
    places = (shares @ CORNERS).round(1).tolist()
    dots = [replace(dot, x=x, y=y) for dot, (x, y) in zip(dots, places, strict=True)]
    grid = [
        (np.roll([[share, 1 - share, 0], [share, 0, 1 - share]], turn, 1) @ CORNERS).round(1).ravel().tolist()
        for share in (0.25, 0.5, 0.75)
        for turn in range(3)
    ]
    drawn = Ternary(sources, dots, placed_labels([(d.x, d.y, d.label) for d in dots], WIDTH), grid, legend)
    if surface is None:
        return drawn
    height, low, high = surface
    every = _shares_at(np.indices((GRID + 3, GRID + 3)).reshape(2, -1).T.astype(float))
    inside, scores = np.minimum(every - low, high - every).min(1) + 1e-9, height(every.clip(0))
    if (inside > 0).any():
        drawn.legend = legend = shades(scores[inside > 0], higher_is_better)
        drawn.outline = _above(inside)
        paths = [drawn.outline, *(_above(legend.direction * (scores - level)) for level in legend.levels)]
        drawn.bands = tuple(zip(legend.colours, paths, strict=True))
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
