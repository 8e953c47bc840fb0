"""Qiu et al., "MB-TaylorFormer: Multi-branch Efficient Transformer Expanded by Taylor Formula for Image
Dehazing" (ICCV 2023)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.layers.convolutions import Residual, conv, start_near
from lightning_modules.layers.deformable_convolution import DeformableDepthwise
from lightning_modules.layers.padding import SizeRule
from lightning_modules.layers.selective_fusion import SelectiveFusion
from lightning_modules.layers.taylor_attention import TaylorAttention
from lightning_modules.networks import NETWORKS

WIDTHS = (24, 48, 72, 96)
HEADS = (1, 2, 4, 8)
DEPTHS = {"b": (2, 3, 3, 4), "l": (4, 6, 6, 8)}
BRANCHES = {"b": (2, 2, 2, 2), "l": (2, 3, 3, 3)}
SIZE = SizeRule(multiple=8, smallest=16)


def _separable(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        conv(inputs, inputs, 3, groups=inputs, bias=False), conv(inputs, outputs, bias=False)
    )


class Embedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.offsets = _separable(width, 18)
        self.deformable = DeformableDepthwise(width)
        self.output = conv(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.hardswish(self.output(self.deformable(x, self.offsets(x).clamp(-3, 3))))


class UncentredNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        variance = (x - x.mean(1, keepdim=True)).square().mean(1, keepdim=True)
        return x * (variance + 1e-5).rsqrt() * self.weight


class GatedGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        gate, value = x.chunk(2, 1)
        return F.gelu(gate) * value


def _block(width: int, heads: int) -> nn.Sequential:
    hidden = int(2.66 * width)
    return nn.Sequential(
        Residual(UncentredNorm(width), TaylorAttention(width, heads)),
        Residual(
            UncentredNorm(width),
            conv(width, 2 * hidden, bias=False),
            conv(2 * hidden, 2 * hidden, 3, groups=2 * hidden, bias=False),
            GatedGELU(),
            conv(hidden, width, bias=False),
        ),
    )


class Stage(nn.Module):
    def __init__(self, variant: str, level: int, width: int) -> None:
        super().__init__()
        branches, depth = BRANCHES[variant][level], DEPTHS[variant][level]
        self.embeddings = nn.ModuleList(Embedding(width) for _ in range(branches))
        self.branches = nn.ModuleList(
            nn.Sequential(*(_block(width, HEADS[level]) for _ in range(depth))) for _ in range(branches)
        )
        self.fusion = SelectiveFusion(width, branches, nn.PReLU, separate=True)

    def forward(self, x: Tensor) -> Tensor:
        embedded, results = x, []
        for embedding, branch in zip(self.embeddings, self.branches, strict=True):
            embedded = embedding(embedded)
            results.append(branch(embedded))
        return x.add(self.fusion(*results))


class Level(nn.Module):
    """One level of the U-Net with all those below it, which puts the tensors in their published order."""

    def __init__(self, variant: str, level: int) -> None:
        super().__init__()
        width, lower = WIDTHS[level : level + 2]
        self.encoder = Stage(variant, level, width)
        self.below = nn.Sequential(
            _separable(width, lower // 4),
            nn.PixelUnshuffle(2),
            Stage(variant, level + 1, lower) if lower == WIDTHS[-1] else Level(variant, level + 1),
            _separable(lower, 4 * width),
            nn.PixelShuffle(2),
        )
        if level:
            self.decoder = nn.Sequential(conv(2 * width, width, bias=False), Stage(variant, level, width))
        else:
            self.decoder = nn.Sequential(Stage(variant, level, 2 * width), Stage(variant, level, 2 * width))

    def forward(self, x: Tensor) -> Tensor:
        skip = self.encoder(x)
        decoded: Tensor = self.decoder(torch.cat([self.below(skip), skip], 1))
        return decoded


@NETWORKS.register("mb_taylorformer")
class MBTaylorFormer(Dehazer):
    """MB-TaylorFormer: parallel branches of linear attention over deformable embeddings."""

    def __init__(self, variant: Literal["b", "l"] = "b") -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv(3, WIDTHS[0], 3, bias=False),
            Level(variant, 0),
            start_near(conv(2 * WIDTHS[0], 3, 3, bias=False)),
        )

    def forward(self, hazy: Tensor) -> Tensor:
        return hazy + SIZE.apply(self.layers, hazy)

    def check_training(self, shape: TrainingShape) -> None:
        SIZE.check(shape)
