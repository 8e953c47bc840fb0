"""The architecture that AOD-Net and Light-DehazeNet share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_modules.dehazer import Dehazer
from lightning_modules.layers.convolutions import conv, start_near
from lightning_modules.layers.inward_clamp import inward_clamp


class Layer(NamedTuple):
    reads: tuple[int, ...]
    """The results to concatenate: 0 is the image, 1 the first layer's."""
    kernel: int
    width: int


class KEstimator(Dehazer):
    """J = K I - K + 1, where K stands for transmission and airlight together."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        widths = [3, *(layer.width for layer in layers)]
        convolutions = [conv(sum(widths[i] for i in reads), width, kernel) for reads, kernel, width in layers]
        # Every input is positive, so a random filter is often negative everywhere, and its channel is
        # then dead. Small filters that pass a channel on start alive, and K = 1 is the identity.
        with torch.no_grad():
            for hidden in convolutions[:-1]:
                start_near(hidden, 0.1, scale=0.3)
                channel, centre = torch.arange(hidden.out_channels), hidden.kernel_size[0] // 2
                hidden.weight[channel, channel % hidden.in_channels, centre, centre] += 1
        start_near(convolutions[-1], 1.0)
        self.reads = [layer.reads for layer in layers]
        self.layers = nn.ModuleList(convolutions)

    def forward(self, hazy: Tensor) -> Tensor:
        results = [hazy]
        for reads, layer in zip(self.reads, self.layers, strict=True):
            results.append(inward_clamp(layer(torch.cat([results[index] for index in reads], 1)), 0))
        return inward_clamp(results[-1] * (hazy - 1) + 1, 0)
