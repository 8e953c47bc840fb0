"""Losses on the pixel error, or on a linear transform of it."""

import torch.nn.functional as F
from pydantic import PositiveFloat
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
