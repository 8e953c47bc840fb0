"""Zooming in and out."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from data_shards.augment import OPERATIONS
from data_shards.augment.operation import Floats, Geometric


@OPERATIONS.register("scale")
@dataclass
class Scale(Geometric):
    """Zooms log-uniformly from 1 / `factor` to `factor`. Above 2, bilinear sampling would skip pixels."""

    factor: Annotated[float, Field(gt=1, le=2)] = 1.5
    draws = 1

    def matrices(self, uniforms: Floats) -> Floats:
        return np.eye(2) * self.factor ** (2 * uniforms[:, :, None] - 1)
