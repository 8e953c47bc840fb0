"""The two kinds of operation. Neither draws random numbers: the stream hands them over."""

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
"""Another crop of the same source and size. Three numbers in [0, 1) choose its pair, row and column."""


@dataclass
class Operation:
    p: Probability = 0.5
    """The share of crops that it changes."""
    draws: ClassVar[int] = 0
    """How many uniform numbers in [0, 1) it needs for each crop."""


class Geometric(Operation, ABC):
    """Moves the window that is cut from both images. All such operations together cost one copy."""

    @abstractmethod
    def matrices(self, uniforms: Floats) -> Floats:
        """For N x `draws` numbers, N matrices (or one for all) from (x, y) in the crop to the image."""


class Photometric(Operation, ABC):
    """Changes the values of a finished crop."""

    @abstractmethod
    def apply(self, hazy: Image, clear: Image, uniforms: Sequence[float], other: OtherCrop) -> None:
        """Change both images in place."""
