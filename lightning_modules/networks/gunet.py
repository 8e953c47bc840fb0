"""Song et al., "Rethinking Performance Gains in Image Dehazing Networks" (arXiv 2209.11448)."""

from typing import Literal

import torch
from torch import Tensor, nn

from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.layers.convolutions import conv, scale_for_depth, start_near, upsample
from lightning_modules.layers.padding import SizeRule
from lightning_modules.layers.selective_fusion import SelectiveFusion
from lightning_modules.networks import NETWORKS

DEPTHS = {"t": 2, "s": 4, "b": 8, "d": 16}
WIDTHS = (24, 48, 96, 192, 96, 48, 24)
LEVELS = 3
SIZE = SizeRule(multiple=8, smallest=24)


class GatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width)
        self.value = nn.Sequential(conv(width, width), conv(width, width, 5, groups=width, padding="reflect"))
        self.gate = conv(width, width)
        self.output = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        return torch.add(x, self.output(self.value(normed) * self.gate(normed).sigmoid()))


@NETWORKS.register("gunet")
class GUNet(Dehazer):
    """gUNet: a U-Net of gated depthwise convolutions."""

    def __init__(self, variant: Literal["t", "s", "b", "d"] = "t") -> None:
        super().__init__()
        depths = [DEPTHS[variant] * share for share in (1, 1, 1, 2, 1, 1, 1)]
        self.head = conv(3, WIDTHS[0], 3, padding="reflect")
        self.stages = nn.ModuleList(
            nn.Sequential(*(GatedBlock(width) for _ in range(depth)))
            for width, depth in zip(WIDTHS, depths, strict=True)
        )
        scale_for_depth(self.stages, sum(depths))
        self.downs = nn.ModuleList(conv(width, 2 * width, 2, stride=2) for width in WIDTHS[:LEVELS])
        self.ups = nn.ModuleList(upsample(2 * width, width) for width in WIDTHS[:LEVELS])
        self.skips = nn.ModuleList(conv(width, width) for width in WIDTHS[:LEVELS])
        self.fusions = nn.ModuleList(SelectiveFusion(width) for width in WIDTHS[:LEVELS])
        self.output = start_near(conv(WIDTHS[-1], 3, 3, padding="reflect"))

    def forward(self, hazy: Tensor) -> Tensor:
        return hazy + SIZE.apply(self._residual, 2 * hazy - 1) / 2

    def _residual(self, image: Tensor) -> Tensor:
        x = self.head(image)
        skips = []
        for level in range(LEVELS):
            x = self.stages[level](x)
            skips.append(self.skips[level](x))
            x = self.downs[level](x)
        x = self.stages[LEVELS](x)
        for level in reversed(range(LEVELS)):
            x = self.stages[-1 - level](self.fusions[level](self.ups[level](x), skips.pop()))
        residual: Tensor = self.output(x)
        return residual

    def check_training(self, shape: TrainingShape) -> None:
        SIZE.check(shape)
