"""Zuiderveld: "Contrast Limited Adaptive Histogram Equalization" (Graphics Gems IV, 1994)."""

import math
from typing import Annotated

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat
from torch import Tensor

from lightning_modules.networks import NETWORKS
from lightning_modules.networks.identity import Untrained

_LEVELS_PER_LIGHTNESS = 255 / 100
_MIN_PIXELS_IN_A_TILE = 4 * 256


@NETWORKS.register("clahe")
class AdaptiveEqualisation(Untrained):
    """CLAHE: contrast-limited histogram equalisation of lightness, tile by tile; needs no training."""

    why_not_onnx = "clahe runs in OpenCV"
    runs_on_host = True

    def __init__(
        self, clip_limit: PositiveFloat = 2.0, tiles: Annotated[int, Field(ge=1, le=64)] = 8
    ) -> None:
        super().__init__()
        self.clip_limit, self.tiles = clip_limit, tiles

    def forward(self, hazy: Tensor) -> Tensor:
        equaliser = cv2.createCLAHE(self.clip_limit, (self.tiles, self.tiles))
        images = []
        for image in hazy.detach().float().clamp(0, 1).permute(0, 2, 3, 1).contiguous().cpu().numpy():
            lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
            levels = np.rint(lab[..., 0] * _LEVELS_PER_LIGHTNESS).astype(np.uint8)
            lab[..., 0] = _equalise(equaliser, levels, self.tiles) / _LEVELS_PER_LIGHTNESS
            images.append(torch.from_numpy(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)).permute(2, 0, 1))
        return torch.stack(images).clamp(0, 1).to(hazy)


def _equalise(equaliser: cv2.CLAHE, levels: NDArray[np.uint8], tiles: int) -> NDArray[np.uint8]:
    """OpenCV shares out clipped counts in whole pixels, darkest bins first, which bleaches small tiles.

    Repeating each pixel keeps every histogram's shape, and makes that rounding negligible.
    """
    pixels = levels.size / tiles**2
    repeats = (
        1 if pixels >= _MIN_PIXELS_IN_A_TILE else math.ceil(4 * math.sqrt(_MIN_PIXELS_IN_A_TILE / pixels))
    )
    equalised = equaliser.apply(levels.repeat(repeats, 0).repeat(repeats, 1))
    return np.asarray(equalised[repeats // 2 :: repeats, repeats // 2 :: repeats], np.uint8)
