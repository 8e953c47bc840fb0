"""Qiu et al., "MB-TaylorFormer: Multi-branch Efficient Transformer Expanded by Taylor Formula for Image
Dehazing" (ICCV 2023)."""

from collections import Counter
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.layers.convolutions import Residual, conv, start_near
from lightning_modules.layers.padding import SizeRule
from lightning_modules.layers.selective_fusion import SelectiveFusion
from lightning_modules.layers.whole_image import of_whole_image
from lightning_modules.networks import NETWORKS

GATE_KERNELS = (3, 3, 5, 5, 5, 7, 7, 7)
"""The gate's kernel size for each head. A layer with fewer heads takes the first ones."""
WIDTHS = (24, 48, 72, 96)
HEADS = (1, 2, 4, 8)
DEPTHS = {"b": (2, 3, 3, 4), "l": (4, 6, 6, 8)}
BRANCHES = {"b": (2, 2, 2, 2), "l": (2, 3, 3, 3)}
SIZE = SizeRule(multiple=8, smallest=16)


class DeformableDepthwise(nn.Module):
    """A depthwise 3 x 3 convolution whose taps move by a (row, column) offset (Dai et al., ICCV 2017).

    It equals torchvision's `deform_conv2d`, but is made of operators that every exporter knows.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = conv(width, width, 3, groups=width, bias=False).weight

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        x, offsets = x.float(), offsets.float()  # Half precision cannot tell neighbouring pixels apart.
        height, width = x.shape[2:]
        rows, columns = torch.arange(height, device=x.device)[:, None], torch.arange(width, device=x.device)
        result = torch.zeros_like(x)
        for tap in range(9):
            row = rows + (tap // 3 - 1) + offsets[:, 2 * tap]
            column = columns + (tap % 3 - 1) + offsets[:, 2 * tap + 1]
            grid = torch.stack([(2 * column + 1) / width - 1, (2 * row + 1) / height - 1], 3)
            weight = self.weight.flatten(1)[:, tap, None, None]
            result = torch.addcmul(result, F.grid_sample(x, grid, align_corners=False), weight)
        return result


def taylor_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Linear attention, with weights 1 + q.k in place of exp(q.k). Arguments end in channel x pixel."""
    # Sums over every pixel overflow half precision.
    with torch.autocast(query.device.type, enabled=False):
        query, key, value = query.float(), key.float(), value.float()
        mean_value, mean_key = (of_whole_image(x.mean(-1, keepdim=True)) for x in (value, key))
        mean_product = of_whole_image(value @ key.transpose(-1, -2) / key.shape[-1])
        return (mean_value + mean_product @ query) / (mean_key.transpose(-1, -2) @ query + 1)


class TaylorAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_scales = nn.Parameter(torch.ones(heads, 1, 1))
        self.query_key_value = nn.Sequential(
            conv(width, 3 * width, bias=False), conv(3 * width, 3 * width, 3, groups=3 * width, bias=False)
        )
        self.output = conv(width, width, bias=False)
        sharing = Counter(GATE_KERNELS[:heads])
        self.gate_widths = [2 * width // heads * count for count in sharing.values()]
        self.gates = nn.ModuleList(
            conv(inputs, count, kernel, groups=count)
            for inputs, (kernel, count) in zip(self.gate_widths, sharing.items(), strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.query_key_value(x).flatten(2).unflatten(1, (3, self.heads, -1)).unbind(1)
        query, key = (F.normalize(vectors, dim=2, eps=1e-6) / 2 for vectors in (query, key))
        pairs = torch.cat([query, key], 2).flatten(1, 2).unflatten(2, x.shape[2:]).split(self.gate_widths, 1)
        gate = torch.cat([layer(pair) for layer, pair in zip(self.gates, pairs, strict=True)], 1).sigmoid()
        attended = taylor_attention(query, key, value) * (self.head_scales * gate.flatten(2)[:, :, None])
        result: Tensor = self.output(attended.reshape(x.shape))
        return result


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
