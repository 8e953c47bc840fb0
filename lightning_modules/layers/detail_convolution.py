"""DEA-Net's detail-enhanced convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.layers.convolutions import conv

# For each tap of a 3 x 3 kernel, the tap that lands on it when the outer ring turns one place clockwise.
CLOCKWISE = [3, 0, 1, 6, 4, 2, 7, 8, 5]


class DetailConvolution(nn.Module):
    """Four difference convolutions and a plain one, run as the single 3 x 3 convolution they add up to."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.differences = nn.ModuleDict(
            {
                "central": conv(width, width, 3),
                "horizontal": nn.Conv1d(width, width, 3),
                "vertical": nn.Conv1d(width, width, 3),
                "angular": conv(width, width, 3),
            }
        )
        self.plain = conv(width, width, 3)
        # Buffers, so that a forward pass copies nothing to the GPU. Checkpoints omit them.
        self.sides = nn.Buffer(torch.tensor([1.0, 0.0, -1.0]), persistent=False)
        self.clockwise = nn.Buffer(torch.tensor(CLOCKWISE), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        branches = [*self.differences.values(), self.plain]
        central, horizontal, vertical, angular, plain = (
            branch.get_parameter("weight") for branch in branches
        )
        kernel = (
            central - F.pad(central.sum((2, 3), keepdim=True), (1, 1, 1, 1))
            + horizontal[:, :, :, None] * self.sides
            + vertical[:, :, None, :] * self.sides[:, None]
            + angular - angular.flatten(2).index_select(2, self.clockwise).reshape(angular.shape)
            + plain
        )  # fmt: skip
        bias = torch.stack([branch.get_parameter("bias") for branch in branches]).sum(0)
        # An export has to see the kernel's shape as plain numbers.
        return F.conv2d(
            x, kernel.reshape(self.plain.out_channels, self.plain.in_channels, 3, 3), bias, padding=1
        )
