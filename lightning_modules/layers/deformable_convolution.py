"""Dai et al., "Deformable Convolutional Networks" (ICCV 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.layers.convolutions import conv


class DeformableDepthwise(nn.Module):
    """A depthwise 3 x 3 convolution whose taps move by a (row, column) offset each.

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
            row, column = (
                rows + (tap // 3 - 1) + offsets[:, 2 * tap],
                columns + (tap % 3 - 1) + offsets[:, 2 * tap + 1],
            )
            grid = torch.stack([(2 * column + 1) / width - 1, (2 * row + 1) / height - 1], 3)
            weight = self.weight.flatten(1)[:, tap, None, None]
            result = torch.addcmul(result, F.grid_sample(x, grid, align_corners=False), weight)
        return result
