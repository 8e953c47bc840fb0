"""The base classes of augmentations. The stream supplies their random numbers, so they draw none."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from data_shards.images.decoding import Image

Probability = Annotated[float, Field(ge=0, le=1)]
Floats = NDArray[np.float64]
OtherCrop = Callable[[float, float, float], tuple[Image, Image]]
"""Returns a crop of the same source and size. Three numbers in [0, 1) choose its pair, row and column."""


@dataclass
class Operation:
    p: Probability = 0.5
    """The probability that the operation is applied to a crop."""
    draws: ClassVar[int] = 0
    """How many uniform numbers in [0, 1) it needs for each crop."""


class Geometric(Operation, ABC):
    """Transforms the window that is cut from both images. All geometric operations share one pixel copy."""

    @abstractmethod
    def matrices(self, uniforms: Floats) -> Floats:
        """Map N x `draws` random numbers to N 2x2 matrices (or one for all) from crop to image offsets."""


class Photometric(Operation, ABC):
    """Changes the pixel values of a crop after it has been cut."""

    @abstractmethod
    def apply(self, hazy: Image, clear: Image, uniforms: Sequence[float], other: OtherCrop) -> None:
        """Change both images in place. `uniforms` holds `draws` random numbers in [0, 1)."""
