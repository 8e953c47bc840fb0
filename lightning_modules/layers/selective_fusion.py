"""Selective-kernel fusion: Li et al., "Selective Kernel Networks" (CVPR 2019)."""

import torch
from torch import Tensor, nn

from lightning_modules.layers.convolutions import conv
from lightning_modules.layers.feature_attention import global_mean


class SelectiveFusion(nn.Module):
    """A mean of the branches, weighted per image and channel.

    `separate` stores one last convolution per branch: the same function, in MB-TaylorFormer's layout.
    """

    def __init__(
        self, width: int, branches: int = 2, activation: type[nn.Module] = nn.ReLU, *, separate: bool = False
    ) -> None:
        super().__init__()
        hidden = max(width // 8, 4)
        self.squeeze = nn.Sequential(conv(width, hidden, bias=False), activation())
        widths = [width] * branches if separate else [width * branches]
        self.excite = nn.ModuleList(conv(hidden, outputs, bias=False) for outputs in widths)

    def forward(self, *branches: Tensor) -> Tensor:
        summary = self.squeeze(torch.stack([global_mean(branch) for branch in branches]).sum(0))
        logits = torch.cat([layer(summary) for layer in self.excite], 1)
        weights = logits.unflatten(1, (len(branches), -1)).softmax(1)
        fused: Tensor = branches[0] * weights[:, 0]
        for index, branch in enumerate(branches[1:], 1):
            fused = torch.addcmul(fused, branch, weights[:, index])
        return fused
