"""Losses on fine detail. Both transforms are linear, so they are applied once, to the error."""

import torch
from torch import Tensor

from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison, Loss


@LOSSES.register("fft")
class SpectrumError(Loss):
    """L1 between the real and imaginary parts of the unnormalised spectra (Cui et al., TPAMI 2024)."""

    def forward(self, comparison: Comparison) -> Tensor:
        return torch.view_as_real(torch.fft.fft2(comparison.output - comparison.clear)).abs().mean()


@LOSSES.register("laplacian")
class EdgeError(Loss):
    """L1 between four-neighbour Laplacians, away from the border (Wu et al., CVPR Workshops 2020)."""

    smallest_side = 3

    def forward(self, comparison: Comparison) -> Tensor:
        error = comparison.output - comparison.clear
        down = error[..., 1:-1].diff(n=2, dim=-2)
        across = error[..., 1:-1, :].diff(n=2, dim=-1)
        return (down + across).abs().mean()
