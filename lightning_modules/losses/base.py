"""What a loss is given, and what training needs to know about it."""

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
    """The smallest crop that it can take."""

    def forward(self, comparison: Comparison) -> Tensor:
        """A scalar, averaged over the batch."""
        raise NotImplementedError
