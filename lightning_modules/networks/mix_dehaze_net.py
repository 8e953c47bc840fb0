"""Lu et al., "MixDehazeNet: Mix Structure Block for Image Dehazing Network" (IJCNN 2024)."""

from typing import Literal

import torch
from torch import Tensor, nn

from lightning_modules.layers.convolutions import conv, pointwise_mlp
from lightning_modules.layers.feature_attention import Gate, global_mean
from lightning_modules.layers.five_stage_unet import STAGE_WIDTHS, FiveStageUNet
from lightning_modules.networks import NETWORKS

WIDTH = 24
DEPTHS = {"t": 1, "s": 2, "b": 4, "l": 8}


class MixBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel_norm = nn.BatchNorm2d(width)
        self.attention_norm = nn.BatchNorm2d(width)
        self.entry = nn.Sequential(conv(width, width), conv(width, width, 5, padding="reflect"))
        self.kernels = nn.ModuleList(
            conv(width, width, kernel, dilation=3, groups=width, padding="reflect") for kernel in (7, 5, 3)
        )
        self.value = nn.Sequential(conv(width, width), conv(width, width, 3, groups=width, padding="reflect"))
        self.value_gate = conv(width, width)
        self.channel_gate = Gate(width, width, width, nn.GELU)
        self.pixel_gate = Gate(width, width // 8, 1, nn.GELU)
        self.kernel_mlp = pointwise_mlp(3 * width, 4 * width, width, nn.GELU())
        self.attention_mlp = pointwise_mlp(3 * width, 4 * width, width, nn.GELU())

    def forward(self, x: Tensor) -> Tensor:
        entered = self.entry(self.kernel_norm(x))
        x = x.add(self.kernel_mlp(torch.cat([kernel(entered) for kernel in self.kernels], 1)))
        normed = self.attention_norm(x)
        summary = global_mean(normed)
        branches = [
            self.value(normed) * self.value_gate(summary).sigmoid(),
            normed * self.channel_gate(summary),
            normed * self.pixel_gate(normed),
        ]
        return x.add(self.attention_mlp(torch.cat(branches, 1)))


@NETWORKS.register("mix_dehaze_net")
class MixDehazeNet(FiveStageUNet):
    """MixDehazeNet: a U-Net of large dilated kernels and three kinds of attention in parallel."""

    def __init__(self, variant: Literal["t", "s", "b", "l"] = "t") -> None:
        stages = [
            nn.Sequential(*(MixBlock(WIDTH * factor) for _ in range(DEPTHS[variant] * share)))
            for factor, share in zip(STAGE_WIDTHS, (1, 1, 2, 1, 1), strict=True)
        ]
        super().__init__(WIDTH, stages, down_kernel=3, smallest=40)
