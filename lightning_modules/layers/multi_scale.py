"""ConvIR's multi-scale module, and the filters in it whose taps are predicted per image."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.layers.convolutions import conv
from lightning_modules.layers.feature_attention import global_mean
from lightning_modules.layers.padding import mirror

GROUPS = 8
POOLS = (8, 4, 2)
DILATIONS = (7, 9, 11)


class DynamicFilter(nn.Module):
    """Three dilated taps along each of `axes`, which split the map into low and high frequencies."""

    low: Tensor
    high: Tensor
    contrast: Tensor

    def __init__(self, width: int, dilation: int, axes: tuple[int, ...]) -> None:
        super().__init__()
        self.dilation, self.axes = dilation, axes
        square = len(axes) == 2
        for name in ("low", "high", "contrast") if square else ("contrast", "low", "high"):  # As published.
            self.register_parameter(name, nn.Parameter(torch.zeros(width, 1, 1)))
        taps = GROUPS * 3 ** len(axes)
        self.taps = nn.Sequential(
            conv(width, taps, bias=False), nn.BatchNorm2d(taps) if square else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        taps = self.taps(global_mean(x)).tanh().unflatten(1, (GROUPS, 1, -1))
        padded = x
        for axis in self.axes:
            padded = mirror(padded, axis, self.dilation, x.shape[axis] + 2 * self.dilation)
        filtered = torch.zeros_like(x).unflatten(1, (GROUPS, -1))
        for tap, steps in enumerate(product(range(3), repeat=len(self.axes))):
            shifted = padded
            for axis, step in zip(self.axes, steps, strict=True):
                shifted = shifted.narrow(axis, step * self.dilation, x.shape[axis])
            filtered = torch.addcmul(filtered, shifted.unflatten(1, (GROUPS, -1)), taps[:, :, :, tap])
        low: Tensor = (1 + self.contrast) * filtered.flatten(1, 2) - self.contrast * x.mean(
            self.axes, keepdim=True
        )
        return self.low * low + (1 + self.high) * x


class Strips(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.filtered_scale = nn.Parameter(torch.zeros(width, 1, 1))
        self.input_scale = nn.Parameter(torch.ones(width, 1, 1))
        self.filters = nn.Sequential(
            DynamicFilter(width, dilation, (3,)), DynamicFilter(width, dilation, (2,))
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.input_scale * x, self.filtered_scale, self.filters(x))


class ShapeUnit(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.square = DynamicFilter(width, dilation, (2, 3))
        self.strips = Strips(width, dilation)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.square(x), self.strips(x))


class MultiScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(conv(width, width, 3, bias=False) for _ in POOLS)
        self.units = nn.ModuleList(ShapeUnit(width, dilation) for dilation in DILATIONS)
        self.output = conv(width, width, 3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        total, coarser = x, None
        for pool, convolution, unit in zip(POOLS, self.convolutions, self.units, strict=True):
            pooled = F.avg_pool2d(x, pool)
            coarser = unit(convolution(pooled if coarser is None else pooled + _enlarge(coarser, pooled)))
            total = total + _enlarge(coarser, x)
        result: Tensor = self.output(F.gelu(total))
        return result


def _enlarge(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[2:], mode="bilinear", align_corners=True)
