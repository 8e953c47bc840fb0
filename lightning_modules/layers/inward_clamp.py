"""A clamp that still passes gradients, so that saturated outputs can recover."""

from typing import Any

import torch
from torch import Tensor


class _InwardClamp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, low: float, high: float | None) -> Tensor:
        clamped = x.clamp(low, high)
        context.save_for_backward(x, clamped)
        return clamped

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        x, clamped = context.saved_tensors
        return gradient * ((x - clamped).sign() * gradient >= 0), None, None


def inward_clamp(x: Tensor, low: float, high: float | None = None) -> Tensor:
    """`clamp`, but a value outside the range still gets any gradient that would bring it back.

    With the true gradient, one step that carries a whole output out of range ends training for good.
    """
    clamped: Tensor = _InwardClamp.apply(x, low, high) if x.requires_grad else x.clamp(low, high)
    return clamped
