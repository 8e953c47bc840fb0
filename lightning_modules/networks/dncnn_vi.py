"""Dehazing with a DnCNN-refined depth map (SImDnCNNVI): our interpretation, not the authors' code.

The denoiser is from Zhang et al., "Beyond a Gaussian Denoiser" (TIP 2017).
"""

from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.layers.convolutions import conv, start_near
from lightning_modules.layers.feature_attention import Gate, global_mean
from lightning_modules.layers.haze_physics import airlight, recover
from lightning_modules.networks import NETWORKS


class HazeMaps(NamedTuple):
    depth: Tensor
    """N x 1 x H x W, spanning [0, 1] in each image."""
    transmission: Tensor
    airlight: Tensor
    """N x 3 x 1 x 1."""


def _denoiser(depth: int, width: int, batch_norm: bool) -> nn.Sequential:
    """Predicts the noise of a grey image."""
    layers = nn.Sequential()
    for index in range(depth - 1):
        layer = conv(width if index else 1, width, 3)
        # PyTorch's default shrinks the signal at every layer, and little of it would pass seventeen.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        layers.append(start_near(layer, scale=1))
        if batch_norm and index:
            layers.append(nn.BatchNorm2d(width, eps=1e-4))
        layers.append(nn.ReLU())
    return layers.append(start_near(conv(width, 1, 3)))


@NETWORKS.register("dncnn_vi")
class DnCNNVI(Dehazer):
    """SImDnCNNVI: a DnCNN cleans a depth map, and the scattering model is inverted with t = 1 - k D."""

    def __init__(
        self,
        k: Annotated[float, Field(gt=0, lt=1)] | Literal["predicted"] = "predicted",
        depth: Annotated[int, Field(ge=2)] = 17,
        width: PositiveInt = 64,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        self.denoiser = _denoiser(depth, width, batch_norm)
        self.k: float | Gate
        if k == "predicted":
            self.k = Gate(7, 16, 1)
            start_near(self.k.excite)
        else:
            self.k = k

    def forward(self, hazy: Tensor) -> Tensor:
        maps = self.maps(hazy)
        return recover(hazy, maps.transmission, maps.airlight)

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        maps = self.maps(hazy)
        return {"depth": maps.depth, "transmission": maps.transmission}

    def maps(self, hazy: Tensor) -> HazeMaps:
        raw = hazy.amin(1, keepdim=True)
        nearest, farthest = _extremes(cleaned := raw - self.denoiser(raw))
        depth = (cleaned - nearest) / (farthest - nearest).clamp(min=1 / 255)
        light = airlight(hazy, hazy, 0.01)
        if isinstance(self.k, Gate):
            mean = global_mean(raw)
            summary = torch.cat([*_extremes(raw), mean, global_mean((raw - mean).abs()), light], 1)
            return HazeMaps(depth, 1 - self.k(4 * summary - 2) * depth, light)
        return HazeMaps(depth, 1 - self.k * depth, light)

    def check_training(self, shape: TrainingShape) -> None:
        if shape.height * shape.width < 100:
            raise InputError(
                "the airlight is the brightest 1% of the pixels. Use a crop of at least 10.", ("crop",)
            )

    def published_part(self) -> nn.Module:
        return self.denoiser


def _extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
