"""Colour consistency. The study that proposes it gives no formula, so this is our reading."""

import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison, Loss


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
