"""The base class of losses, and the input that they receive."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn


@dataclass(frozen=True)
class Comparison:
    """Images are float32 N x 3 x H x W, nominally in [0, 1]. The output is not clamped."""

    output: Tensor
    clear: Tensor
    hazy: Tensor
    features: Tensor | None = None
    teacher_features: Tensor | None = None


class Loss(nn.Module):
    needs_teacher: ClassVar[bool] = False
    smallest_side: int = 1
    """The smallest crop side that the loss accepts."""

    def forward(self, comparison: Comparison) -> Tensor:
        """Return a scalar loss, averaged over the batch."""
        raise NotImplementedError
