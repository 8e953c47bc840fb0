"""Flips, rotations and zooms about the crop's centre."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from data_shards.augment import OPERATIONS
from data_shards.augment.operation import Floats, Geometric, Probability


@OPERATIONS.register("hflip")
class HorizontalFlip(Geometric):
    def matrices(self, uniforms: Floats) -> Floats:
        return np.diag([-1.0, 1.0])


@OPERATIONS.register("vflip")
class VerticalFlip(Geometric):
    def matrices(self, uniforms: Floats) -> Floats:
        return np.diag([1.0, -1.0])


@OPERATIONS.register("quarter_turns")
@dataclass
class QuarterTurns(Geometric):
    """One, two or three quarter turns. The default `p` makes all four orientations equally likely."""

    p: Probability = 0.75
    draws = 1

    def matrices(self, uniforms: Floats) -> Floats:
        return _rotations(90 * np.floor(1 + 3 * uniforms[:, 0])).round()


@OPERATIONS.register("rotate")
@dataclass
class Rotate(Geometric):
    """Rotates by up to `degrees` in either direction."""

    degrees: Annotated[float, Field(gt=0, le=180)] = 10.0
    draws = 1

    def matrices(self, uniforms: Floats) -> Floats:
        return _rotations(self.degrees * (2 * uniforms[:, 0] - 1))


def _rotations(degrees: Floats) -> Floats:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.stack([cosine, -sine, sine, cosine], axis=1).reshape(-1, 2, 2)


@OPERATIONS.register("scale")
@dataclass
class Scale(Geometric):
    """Zooms log-uniformly from 1 / `factor` to `factor`. Above 2, bilinear sampling would skip pixels."""

    factor: Annotated[float, Field(gt=1, le=2)] = 1.5
    draws = 1

    def matrices(self, uniforms: Floats) -> Floats:
        return np.eye(2) * self.factor ** (2 * uniforms[:, :, None] - 1)
