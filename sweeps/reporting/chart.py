"""The data and layout of the report's plots. templates/charts.html draws them as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
WIDTH, HEIGHT = 340, 220
LEFT, RIGHT, TOP, BOTTOM = 46, 326, 12, 178
LETTER_WIDTH, LINE_HEIGHT = 6.4, 15


@dataclass
class Scale:
    """Maps values between `low` and `high` to positions between `start` and `end`."""

    low: float
    high: float
    start: float = 0
    end: float = 100

    @classmethod
    def around(cls, values: Iterable[float], start: float = 0, end: float = 100) -> "Scale":
        values = list(values) or [0]
        margin = 0.08 * (max(values) - min(values)) or 0.05 * abs(values[0]) or 1
        return cls(min(values) - margin, max(values) + margin, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        step = round_step((self.high - self.low) / 5)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass
class Dot:
    x: float
    y: float
    style: str
    hint: str
    label: str = ""
    reach: tuple[float, float] | None = None
    colour: str = ""


@dataclass
class Line:
    points: list[tuple[float, float]]
    style: str


@dataclass
class Chart:
    title: str
    x_title: str
    lines: list[Line]
    dots: list[Dot]
    """The dots in order of importance, which decides whose labels are placed."""
    band: tuple[float, float] | None = None
    """A range of x to shade."""
    rules: list[float] = field(default_factory=list)
    """The x positions of dashed vertical lines."""
    caption: str = ""

    def __post_init__(self) -> None:
        points = [point for line in self.lines for point in line.points]
        points += [(dot.x, y) for dot in self.dots for y in dot.reach or [dot.y]]
        self.x = Scale.around([*(x for x, _ in points), *(self.band or ())], LEFT, RIGHT)
        self.y = Scale.around((y for _, y in points), BOTTOM, TOP)
        self.labels = placed_labels([(self.x(d.x), self.y(d.y), d.label) for d in self.dots], WIDTH)


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))


def placed_labels(dots: Sequence[tuple[float, float, str]], width: float) -> list[tuple[float, float, str]]:
    """Place each label above its dot, or else below. Drop it if both would cover a label or its dot."""
    placed = []
    taken = [(x, y + 4, 5.0) for x, y, text in dots if text]
    for x, y, text in dots:
        half = len(text) * LETTER_WIDTH / 2
        x = min(max(x, half), width - half)
        for height in (y - 12, y + 21) if text else ():
            near = (
                abs(x - across) - reach for across, down, reach in taken if abs(height - down) < LINE_HEIGHT
            )
            if height > LINE_HEIGHT / 2 and min(near, default=half) >= half:
                placed.append((round(x, 1), round(height, 1), text))
                taken.append((x, height, half))
                break
    return placed


def thinned(items: Sequence[T], most: int) -> list[T]:
    """Keep at most `most` items: the first `most // 2`, and an even sample of the rest."""
    head, tail = items[: most // 2], items[most // 2 :]
    return [*head, *tail[:: max(1, math.ceil(len(tail) / (most - len(head))))]]
