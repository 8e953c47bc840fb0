"""Draws the ground-truth and the detected boxes on a photo."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from data_shards.detection.photos import Box
from lightning_modules.detection.scoring import Detections

WIDTH = 900
TRUE, FOUND = "#38b6ff", "#ffb000"


def side_by_side(
    hazy: Detections, dehazed: Detections, true: Sequence[Box], confidence: float
) -> PIL.Image.Image:
    sides = _with_boxes(hazy, true, confidence, "hazy"), _with_boxes(dehazed, true, confidence, "dehazed")
    return PIL.Image.fromarray(np.hstack([np.asarray(side) for side in sides]))


def _with_boxes(seen: Detections, true: Sequence[Box], confidence: float, title: str) -> PIL.Image.Image:
    factor = WIDTH / max(seen.size)
    size = [max(1, round(side * factor)) for side in seen.size[::-1]]
    picture = PIL.Image.fromarray(seen.image).resize(size)
    pen, font = PIL.ImageDraw.Draw(picture), PIL.ImageFont.load_default(11)
    found = [box for box in seen.boxes if box.confidence >= confidence]
    for boxes, colour, width in (([box for box in true if not box.is_ignored], TRUE, 1), (found, FOUND, 2)):
        for box in (box.scaled(factor, factor) for box in boxes):
            corners = box.left, box.top, box.left + max(0, box.width), box.top + max(0, box.height)
            pen.rectangle(corners, outline=colour, width=width)
    for box in found:
        place, label = (box.left * factor + 3, box.top * factor + 2), f"{box.name} {box.confidence:.2f}"
        pen.text(place, label, FOUND, font, stroke_width=1, stroke_fill="black")
    left, font = 6.0, PIL.ImageFont.load_default(16)
    for text, colour in ((title, "white"), ("true", TRUE), ("found", FOUND)):
        pen.text((left, 4), text, colour, font, stroke_width=2, stroke_fill="black")
        left += pen.textlength(text, font) + 14
    return picture
