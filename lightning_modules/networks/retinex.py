"""Jobson, Rahman and Woodell: single-scale and multi-scale Retinex (both IEEE TIP 1997).

There is no colour restoration step. Each channel is stretched between two of its percentiles.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from lightning_modules.networks import NETWORKS
from lightning_modules.networks.identity import Untrained

Sigma = Annotated[float, Field(ge=1)]
_ONE_LEVEL = 1 / 255
_CELLS_PER_SIGMA = 4


@NETWORKS.register("retinex")
class Retinex(Untrained):
    """Retinex: each pixel's log ratio to its surround, at one scale or several; needs no training."""

    why_not_onnx = "retinex pools into a number of cells that depends on the size"

    def __init__(
        self,
        sigma: Sigma | Annotated[Sequence[Sigma], Field(min_length=1)] = (15.0, 80.0, 250.0),
        clip: Annotated[float, Field(ge=0, lt=0.5)] = 0.01,
    ) -> None:
        super().__init__()
        self.sigmas = sigma if isinstance(sigma, Sequence) else [sigma]
        self.clip = clip

    def forward(self, hazy: Tensor) -> Tensor:
        image = hazy.clamp(0, 1) + _ONE_LEVEL
        with torch.autocast(hazy.device.type, enabled=False):
            surround = sum(_surround(image, sigma).log() for sigma in self.sigmas) / len(self.sigmas)
        reflectance = image.log() - surround
        values = reflectance.flatten(2)
        rank = 1 + int(self.clip * values.shape[2])
        low = values.topk(rank, largest=False, sorted=False).values.amax(2)[..., None, None]
        high = values.topk(rank, sorted=False).values.amin(2)[..., None, None]
        stretched = ((reflectance - low) / (high - low).clamp(min=_ONE_LEVEL)).clamp(0, 1)
        # A flat channel has nothing to stretch but rounding error.
        return torch.where(high - low < _ONE_LEVEL, hazy, stretched)


def _surround(image: Tensor, sigma: float) -> Tensor:
    """The Gaussian mean over the part of the surround inside the image. Wide ones are summed over cells."""
    height, width = image.shape[2:]
    cell = max(1, int(sigma / _CELLS_PER_SIGMA))
    cells = F.adaptive_avg_pool2d(image, (math.ceil(height / cell), math.ceil(width / cell)))
    down, across = (
        _weights(image.shape[axis], cells.shape[axis], sigma, image.device).to(image) for axis in (2, 3)
    )
    return down @ cells @ across.T


def _weights(pixels: int, cells: int, sigma: float, device: torch.device) -> Tensor:
    centres = (torch.arange(cells, device=device) + 0.5) * (pixels / cells) - 0.5
    distance = (torch.arange(pixels, device=device)[:, None] - centres).abs() / sigma
    # Without the cut, the far tail is denormal numbers, which a CPU multiplies slowly.
    return (-distance.square() / 2).masked_fill(distance > 4, -math.inf).softmax(1)
