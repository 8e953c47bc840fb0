"""Mirror images."""

import numpy as np

from data_shards.augment import OPERATIONS
from data_shards.augment.operation import Floats, Geometric


@OPERATIONS.register("hflip")
class HorizontalFlip(Geometric):
    def matrices(self, uniforms: Floats) -> Floats:
        return np.diag([-1.0, 1.0])


@OPERATIONS.register("vflip")
class VerticalFlip(Geometric):
    def matrices(self, uniforms: Floats) -> Floats:
        return np.diag([1.0, -1.0])
