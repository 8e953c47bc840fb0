"""Shorthands for convolutions and residual blocks, and their initialisation."""

import math
from typing import Literal

import torch
from torch import Tensor, nn


def conv(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = True,
    padding: Literal["zeros", "reflect"] = "zeros",
) -> nn.Conv2d:
    """A convolution that keeps the size, or divides it by its stride."""
    margin = dilation * (kernel - 1) // 2
    return nn.Conv2d(inputs, outputs, kernel, stride, margin, dilation, groups, bias, padding)


def pointwise_mlp(inputs: int, hidden: int, outputs: int, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(conv(inputs, hidden), activation, conv(hidden, outputs))


def upsample(inputs: int, outputs: int) -> nn.Sequential:
    """Twice the size, by pixel shuffle."""
    return nn.Sequential(conv(inputs, 4 * outputs), nn.PixelShuffle(2))


@torch.no_grad()
def start_near[Convolution: nn.Conv2d | nn.ConvTranspose2d](
    layer: Convolution, value: float = 0.0, scale: float = 0.01
) -> Convolution:
    """Initialise `layer` to output nearly `value`. Zero weights would block gradients to earlier layers."""
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.fill_(value)
    return layer


def scale_for_depth(module: nn.Module, blocks: int | None) -> None:
    """Apply Glorot initialisation to every convolution, scaled down for `blocks` residual blocks."""
    gain = (8 * blocks) ** -0.25 if blocks else 1.0
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            fans = layer.weight[0].numel() + layer.weight[:, 0].numel()
            nn.init.trunc_normal_(layer.weight, std=gain * math.sqrt(2 / fans))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class Residual(nn.Sequential):
    """Runs its layers in order, and adds the input to the result."""

    def forward(self, x: Tensor) -> Tensor:
        branch = x
        for layer in self:
            branch = layer(branch)
        return x + branch
