"""Losses on the pixel error, or on a linear transform of it."""

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison, Loss


@LOSSES.register("l1")
class AbsoluteError(Loss):
    """Mean absolute error."""

    def forward(self, comparison: Comparison) -> Tensor:
        return F.l1_loss(comparison.output, comparison.clear)


@LOSSES.register("mse")
class SquaredError(Loss):
    """Mean squared error."""

    def forward(self, comparison: Comparison) -> Tensor:
        return F.mse_loss(comparison.output, comparison.clear)


@LOSSES.register("charbonnier")
class Charbonnier(Loss):
    """Absolute error, smoothed below `epsilon` (Charbonnier et al., ICIP 1994)."""

    def __init__(self, epsilon: PositiveFloat = 1e-3) -> None:
        super().__init__()
        self.epsilon = epsilon

    def forward(self, comparison: Comparison) -> Tensor:
        error = comparison.output - comparison.clear
        return error.hypot(error.new_full((), self.epsilon)).mean()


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


@LOSSES.register("colour")
class ChromaError(Loss):
    """L1 between the BT.601 chroma of small patches. It penalises colour casts, but not brightness.

    The study that proposes a colour loss gives no formula, so this is our interpretation.
    """

    def __init__(self, patch: PositiveInt = 4) -> None:
        super().__init__()
        self.patch = patch

    def forward(self, comparison: Comparison) -> Tensor:
        error = F.avg_pool2d(comparison.output - comparison.clear, self.patch, ceil_mode=True)
        red, green, blue = error.unbind(1)
        luma = 0.299 * red + 0.587 * green + 0.114 * blue
        return ((blue - luma).abs() / 1.772 + (red - luma).abs() / 1.402).mean() / 2
