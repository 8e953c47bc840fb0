"""Cui et al., "Revitalizing Convolutional Network for Image Restoration" (TPAMI 2024)."""

from itertools import product
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer, Prediction, TrainingShape
from lightning_modules.layers.convolutions import Residual, conv, start_near
from lightning_modules.layers.feature_attention import global_mean
from lightning_modules.layers.padding import SizeRule, crop_like, mirror
from lightning_modules.networks import NETWORKS

GROUPS = 8
POOLS = (8, 4, 2)
DILATIONS = (7, 9, 11)
DEPTHS = {"s": 4, "b": 8, "l": 16}
WIDTHS = (32, 64, 128)
SIZE = SizeRule(multiple=32, smallest=32)
# Below this the dilated filters reach across their whole map, and would learn from its reflections.
TRAINING_SIZE = SizeRule(multiple=32, smallest=256)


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


def _activated(layer: nn.Module) -> nn.Sequential:
    return nn.Sequential(layer, nn.GELU())


def _stage(width: int, depth: int) -> nn.Sequential:
    blocks = nn.Sequential()
    for middle in [*(nn.Identity() for _ in range(depth - 1)), MultiScale(width)]:
        blocks.append(Residual(conv(width, width, 3), nn.GELU(), middle, start_near(conv(width, width, 3))))
    return blocks


class SideInput(nn.Module):
    """Merges a reduced copy of the image into the features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.merge = conv(2 * width, width, 3)
        self.encode = nn.Sequential(
            _activated(conv(3, width // 4, 3)),
            _activated(conv(width // 4, width // 2)),
            _activated(conv(width // 2, width // 2, 3)),
            conv(width // 2, width),
            nn.InstanceNorm2d(width, affine=True),
        )

    def forward(self, x: Tensor, image: Tensor) -> Tensor:
        merged: Tensor = self.merge(torch.cat([x, self.encode(image)], 1))
        return merged


@NETWORKS.register("convir")
class ConvIR(Dehazer):
    """ConvIR: a convolutional U-Net with inputs and outputs at three scales."""

    def __init__(self, variant: Literal["s", "b", "l"] = "s") -> None:
        super().__init__()
        self.encoders = nn.ModuleList(_stage(width, DEPTHS[variant]) for width in WIDTHS)
        self.head = _activated(conv(3, 32, 3))
        self.downs = nn.ModuleList(_activated(conv(width, 2 * width, 3, stride=2)) for width in (32, 64))
        self.ups = nn.ModuleList(
            _activated(nn.ConvTranspose2d(2 * width, width, 4, 2, 1)) for width in (64, 32)
        )
        self.output = start_near(conv(32, 3, 3))
        self.decoders = nn.ModuleList(_stage(width, DEPTHS[variant]) for width in reversed(WIDTHS))
        self.merges = nn.ModuleList(_activated(conv(2 * width, width)) for width in (64, 32))
        self.small_outputs = nn.ModuleList(start_near(conv(width, 3, 3)) for width in (128, 64))
        self.quarter_input = SideInput(128)
        self.half_input = SideInput(64)

    def forward(self, hazy: Tensor) -> Tensor:
        return self.predict(hazy).image

    def predict(self, hazy: Tensor) -> Prediction:
        image = SIZE.pad(hazy)
        full = self.encoders[0](self.head(image))
        half = self.encoders[1](self.half_input(self.downs[0](full), image[..., ::2, ::2]))
        x = self.decoders[0](self.encoders[2](self.quarter_input(self.downs[1](half), image[..., ::4, ::4])))
        smaller = []
        for level, (skip, step) in enumerate([(half, 4), (full, 2)]):
            reduced = hazy[..., ::step, ::step]
            smaller.append(reduced + crop_like(self.small_outputs[level](x), reduced))
            x = self.decoders[level + 1](self.merges[level](torch.cat([self.ups[level](x), skip], 1)))
        return Prediction(hazy + crop_like(self.output(x), hazy), smaller)

    def check_training(self, shape: TrainingShape) -> None:
        TRAINING_SIZE.check(shape)
        if shape.batch < 2:
            raise InputError(
                "convir applies batch norm to one value per image. "
                "Use a batch that gives each device at least 2 images at a time.",
                ("batch",),
            )
