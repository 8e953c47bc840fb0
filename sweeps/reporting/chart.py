"""The data and layout of the report's plots. templates/charts.html draws them as SVG."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

WIDTH, HEIGHT = 340, 220
LEFT, RIGHT, TOP, BOTTOM = 46, 326, 12, 178
LETTER_WIDTH, LINE_HEIGHT = 6.4, 14
_DIRECTIONS = ((0, -1), (0, 1), (1, 0), (-1, 0), (1, -1), (-1, -1), (1, 1), (-1, 1))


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


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: "Box") -> bool:
        return -other.width < other.x - self.x < self.width and -other.height < other.y - self.y < self.height


class Label(NamedTuple):
    box: Box
    lines: list[str]
    dot: tuple[float, float]


@dataclass
class Dot:
    x: float
    y: float
    style: str
    hint: str
    label: str = ""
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
    bands: list[tuple[float, float]] = field(default_factory=list)
    """The ranges of x to shade."""
    rules: list[float] = field(default_factory=list)
    """The x positions of dashed vertical lines."""
    caption: str = ""
    is_log: bool = False
    """Whether x is the base-10 logarithm of the value to show."""

    def __post_init__(self) -> None:
        points = [point for line in self.lines for point in line.points]
        points += [(dot.x, dot.y) for dot in self.dots]
        self.x = Scale.around((x for x, _ in points), LEFT, RIGHT)
        self.y = Scale.around((y for _, y in points), BOTTOM, TOP)
        places = [(self.x(dot.x), self.y(dot.y), dot.label) for dot in self.dots]
        self.labels = placed_labels(places, Box(LEFT, 0, WIDTH - LEFT, BOTTOM))

    @property
    def x_ticks(self) -> list[tuple[float, float]]:
        """The x of each tick, and the value to write there."""
        if not self.is_log:
            return [(tick, tick) for tick in self.x.ticks]
        span = self.x.high - self.x.low
        powers = range(math.floor(self.x.low), math.ceil(self.x.high) + 1, math.ceil(span / 6))
        values = (factor * 10.0**power for power in powers for factor in ((1, 3) if span < 3 else (1,)))
        return [(x, value) for value in values if self.x.low <= (x := math.log10(value)) <= self.x.high]


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))


def placed_labels(
    dots: Sequence[tuple[float, float, str]],
    bounds: Box,
    taken: Sequence[Box] = (),
    centre: Sequence[float] = (),
) -> list[Label]:
    """Place each label beside its dot, within `bounds`. Drop it if it would cover something wherever it went.

    A label may not cover `taken`, an earlier label or a labelled dot. It goes above its dot or, given a
    `centre`, on the side that faces away from that.
    """
    placed, taken = [], [*taken, *(Box(x - 7, y - 7, 14, 14) for x, y, text in dots if text)]
    for x, y, text in (dot for dot in dots if dot[2]):
        lines = text.split("\n")
        width, height = (max(map(len, lines)) + 1) * LETTER_WIDTH, len(lines) * LINE_HEIGHT
        sides = _sides(x - centre[0], y - centre[1]) if centre else _DIRECTIONS
        for reach, (across, down) in itertools.product((12, 26, 44), sides):
            left = x - width / 2 + across * (width / 2 + reach * (0.6 if down else 1))
            top = y - height / 2 + down * (height / 2 + reach * (0.7 if across else 1))
            left = min(max(left, bounds.x), bounds.x + bounds.width - width)
            box = Box(round(left, 1), round(top, 1), round(width, 1), height)
            if bounds.y <= top <= bounds.y + bounds.height - height and not any(map(box.overlaps, taken)):
                placed.append(Label(box, lines, (x, y)))
                taken.append(box)
                break
    return placed


def _sides(across: float, down: float) -> Sequence[tuple[int, int]]:
    """The directions, starting with the one most like this. A very short one says nothing."""
    if math.hypot(across, down) < LINE_HEIGHT:
        return _DIRECTIONS
    return sorted(_DIRECTIONS, key=lambda side: -(side[0] * across + side[1] * down) / math.hypot(*side))


def thinned[T](items: Sequence[T], most: int) -> list[T]:
    """Keep at most `most` items: the first `most // 2`, and an even sample of the rest."""
    head, tail = items[: most // 2], items[most // 2 :]
    return [*head, *tail[:: max(1, math.ceil(len(tail) / (most - len(head))))]]
