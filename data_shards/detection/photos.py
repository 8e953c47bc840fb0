"""Annotated photos, as plain data."""

from typing import NamedTuple

from pydantic import BaseModel


class Box(NamedTuple):
    """A bounding box, in pixels from the top left corner of the upright photo."""

    name: str
    left: float
    top: float
    width: float
    height: float
    is_ignored: bool = False
    """True for a difficult object or a crowd. Detecting it counts as neither right nor wrong."""
    confidence: float = 1

    def scaled(self, across: float, down: float) -> "Box":
        return self._replace(
            left=self.left * across, top=self.top * down, width=self.width * across, height=self.height * down
        )


class Annotation(NamedTuple):
    origin: str
    names: list[str]
    """The possible file names of the annotated photo, the likeliest first."""
    size: tuple[float, float]
    """The width and height that the boxes were drawn on. Zero where that is not stated."""
    boxes: list[Box]


class Photo(BaseModel):
    path: str
    """The path inside the dataset."""
    sha256: str
    perceptual_hash: str
    boxes: list[Box]


Scene = list[Photo]
"""Copies of one photo. They stay in one split, and count once in a confidence interval."""
