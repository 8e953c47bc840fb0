"""Changes of exposure and white balance, and mixup.

Haze follows I = J t + A (1 - t). One gain g on both images gives gI = gJ t + gA (1 - t): the same haze t
under another light. Clipping would break that, as would gamma, or any change to one image alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from data_shards.augment import OPERATIONS
from data_shards.augment.operation import OtherCrop, Photometric
from data_shards.images.decoding import Image

Strength = Annotated[float, Field(gt=0, lt=1)]


@OPERATIONS.register("brightness")
@dataclass
class Brightness(Photometric):
    """Multiplies both images by a gain within 1 +- `strength`, which is lowered until no pixel clips."""

    strength: Strength = 0.2
    draws = 1

    def apply(self, hazy: Image, clear: Image, uniforms: Sequence[float], other: OtherCrop) -> None:
        gains = np.broadcast_to(1 + self.strength * (2 * np.array(uniforms) - 1), 3)
        peaks = np.maximum(hazy.max(axis=0), clear.max(axis=0)).max(axis=0)
        gains = gains / max(1, (gains * peaks).max() / 255)
        table = (np.arange(256)[:, None, None] * gains).round().clip(max=255).astype(np.uint8)
        for image in (hazy, clear):
            cv2.LUT(image, table, dst=image)


@OPERATIONS.register("colour")
@dataclass
class Colour(Brightness):
    """Like `brightness`, but with a separate gain for each channel."""

    strength: Strength = 0.1
    draws = 3


@OPERATIONS.register("mixup")
@dataclass
class Mixup(Photometric):
    """Blends in up to `share` of a second crop of the same source (Zhang et al., "mixup", ICLR 2018).

    The default is the paper's Beta(1, 1), with the larger weight given to the first crop.
    """

    share: Annotated[float, Field(gt=0, le=0.5)] = 0.5
    draws = 4

    def apply(self, hazy: Image, clear: Image, uniforms: Sequence[float], other: OtherCrop) -> None:
        share = self.share * uniforms[0]
        for image, second in zip((hazy, clear), other(*uniforms[1:]), strict=True):
            cv2.addWeighted(image, 1 - share, second, share, 0, dst=image)
