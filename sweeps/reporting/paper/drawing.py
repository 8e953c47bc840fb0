"""Draws a paper's figure: a column per method, and a band per image with its crops and scores below it."""

import io
import logging
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from data_shards.images.decoding import Image, shrink
from data_shards.storage.pairs import shrunk_size
from sweeps.common.text import printable
from sweeps.reporting.paper.scenes import Box, Scene

# Lengths are in points, measured from the top left corner.
WIDTH, GAP, MARGIN, FONT_SIZE, LINE = 496.0, 2.0, 10.0, 7.0, 8.5
"""The width is that of both columns of a CVPR paper. The margin holds the sources' names."""
NARROWEST_COLUMN, LETTER_WIDTH, DPI = 48.0, 4.2, 400
# These stay distinct for readers who are colour-blind.
BOX_COLOURS = ("#e6194b", "#ffd000", "#00b7ff", "#000000")
_SETTINGS = {
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    # Publishers' checkers refuse the default, which is Type 3.
    "pdf.fonttype": 42,
    # Otherwise the PDF would hold one resampled picture, and not the crops' own pixels.
    "image.composite_image": False,
}

logger = logging.getLogger(__name__)


@dataclass
class Column:
    title: list[str]
    images: list[Image | None]
    """One per scene. The ground truth of a hazy photo is None."""
    captions: list[list[str]]


def draw_figure(scenes: Sequence[Scene], columns: Sequence[Column]) -> dict[str, bytes]:
    """The figure as `png` and as `pdf`. The user's own matplotlib settings have no effect."""
    files = {}
    with style.context(["default", _SETTINGS]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = _figure(scenes, columns)
        # Without a date, the same figure is the same file.
        for format, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
            figure.savefig(file := io.BytesIO(), format=format, dpi=DPI, metadata=metadata)
            files[format] = file.getvalue()
    if any(re.match(r"Glyph \d+ .* missing", str(each.message)) for each in caught):
        logger.warning("The figure's font lacks some letters of a name. Rename it with --row LABEL=NAME.")
    return files


def _figure(scenes: Sequence[Scene], columns: Sequence[Column]) -> Figure:
    side = max(NARROWEST_COLUMN, (WIDTH - MARGIN) / len(columns) - GAP)
    lefts = [MARGIN + GAP / 2 + place * (side + GAP) for place in range(len(columns))]
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    titles = [_wrapped(column.title, side) for column in columns]
    top = LINE * max(map(len, titles)) + GAP
    for left, title in zip(lefts, titles, strict=True):
        _write(axes, title, left + side / 2, top - GAP - LINE * len(title))
    for index, scene in enumerate(scenes):
        height = side * scene.hazy.shape[0] / scene.hazy.shape[1]
        bottom = top + height + (GAP / 2 + _crop_height(scene.boxes, side) if scene.boxes else 0)
        name = "".join(_wrapped([scene.source], bottom - top)[:1])
        axes.text(MARGIN / 2, (top + bottom) / 2, name, rotation=90, ha="center", va="center")
        captions = [_wrapped(column.captions[index], side) for column in columns]
        for left, column, caption in zip(lefts, columns, captions, strict=True):
            if (image := column.images[index]) is None:
                _write(axes, ["none"], left + side / 2, (top + bottom - LINE) / 2, "0.5")
            else:
                _draw_panel(axes, image, scene.boxes, left, top, side)
            _write(axes, caption, left + side / 2, bottom + GAP / 2)
        top = bottom + LINE * max(map(len, captions)) + 2 * GAP
    width = lefts[-1] + side + GAP / 2
    axes.set(xlim=(0, width), ylim=(top, 0))
    axes.set_axis_off()
    figure.set_size_inches(width / 72, top / 72)
    return figure


def _crop_height(boxes: Sequence[Box], side: float) -> float:
    """The crops share one height, at which they fill the column, unless that would be taller than wide."""
    return min(side, (side - GAP / 2 * (len(boxes) - 1)) / sum(box.width / box.height for box in boxes))


def _draw_panel(axes: Axes, image: Image, boxes: Sequence[Box], left: float, top: float, side: float) -> None:
    scale = side / image.shape[1]
    bottom, x = top + scale * image.shape[0], left
    size = shrunk_size(image.shape[0], image.shape[1], round(max(side, bottom - top) * DPI / 72))
    small = image if size == image.shape[:2] else shrink(image, *size)
    axes.imshow(small, extent=(left, left + side, bottom, top), aspect="auto", interpolation="lanczos")
    for box, colour in zip(boxes, BOX_COLOURS, strict=False):
        height = _crop_height(boxes, side)
        y, width = bottom + GAP / 2, height * box.width / box.height
        axes.imshow(box.cut(image), extent=(x, x + width, y + height, y), aspect="auto", interpolation="none")
        _frame(axes, left + box.x * scale, top + box.y * scale, box.width * scale, box.height * scale, colour)
        _frame(axes, x, y, width, height, colour)
        x += width + GAP / 2


def _frame(axes: Axes, x: float, y: float, width: float, height: float, colour: str) -> None:
    axes.add_artist(Rectangle((x, y), width, height, fill=False, edgecolor=colour, linewidth=0.6))


def _wrapped(lines: Sequence[str], room: float) -> list[str]:
    letters = max(1, int(room / LETTER_WIDTH))
    return [part for line in lines for part in textwrap.wrap(printable(line), letters)]


def _write(axes: Axes, lines: Sequence[str], centre: float, top: float, colour: str = "black") -> None:
    for number, line in enumerate(lines):
        axes.text(centre, top + number * LINE + FONT_SIZE, line, ha="center", va="baseline", color=colour)
