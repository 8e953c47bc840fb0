"""Annotated photos, as plain data."""

from typing import NamedTuple

from pydantic import BaseModel


class Box(NamedTuple):
    """In pixels of the upright photo, from its top left corner."""

    name: str
    left: float
    top: float
    width: float
    height: float
    is_ignored: bool = False
    """A difficult object or a crowd, which it is neither right nor wrong to find."""
    confidence: float = 1

    def scaled(self, across: float, down: float) -> "Box":
        return self._replace(
            left=self.left * across, top=self.top * down, width=self.width * across, height=self.height * down
        )


class Annotation(NamedTuple):
    origin: str
    names: list[str]
    """What its photo may be called, the likeliest first."""
    size: tuple[float, float]
    """The width and height that the boxes were drawn on. Zero where that is not stated."""
    boxes: list[Box]


class Photo(BaseModel):
    path: str
    """Inside the set."""
    sha256: str
    perceptual_hash: str
    boxes: list[Box]


Scene = list[Photo]
"""Copies of one photo. They stay on one side of a split, and count once towards certainty."""
