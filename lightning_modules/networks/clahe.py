"""Zuiderveld: "Contrast Limited Adaptive Histogram Equalization" (Graphics Gems IV, 1994)."""

from typing import Annotated

import cv2
import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from lightning_modules.networks import NETWORKS
from lightning_modules.networks.identity import Untrained

_LEVELS_PER_LIGHTNESS = 255 / 100


@NETWORKS.register("clahe")
class AdaptiveEqualisation(Untrained):
    """Contrast-limited histogram equalisation of lightness, tile by tile; needs no training."""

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
            lab[..., 0] = equaliser.apply(levels) / _LEVELS_PER_LIGHTNESS
            images.append(torch.from_numpy(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)).permute(2, 0, 1))
        return torch.stack(images).clamp(0, 1).to(hazy)
