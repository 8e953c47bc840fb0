"""Mixup within a source (Zhang et al., "mixup: Beyond Empirical Risk Minimization", ICLR 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import cv2
from pydantic import Field

from data_shards.augment import OPERATIONS
from data_shards.augment.operation import OtherCrop, Photometric
from data_shards.images.decoding import Image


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
