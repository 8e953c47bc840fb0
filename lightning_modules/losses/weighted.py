"""The weighted sum of losses that a trial trains on."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, NonNegativeFloat
from torch import Tensor, nn

from data_shards.errors import InputError, inside
from data_shards.validation import validated
from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison


class _Term(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)
    weight: NonNegativeFloat


class WeightedLoss(nn.Module):
    """Terms such as `{"ssim": {"weight": 0.2}}`, where the keys beside `weight` are that loss's options.

    A term of weight 0 has its name and options checked, but is never built or computed.
    """

    def __init__(self, terms: Mapping[str, Mapping[str, Any]]) -> None:
        super().__init__()
        self.weights: list[float] = []
        losses = []
        for name, settings in terms.items():
            with inside(name):
                term = validated(_Term, settings)
                LOSSES.resolve(name, term.model_extra or {})
                if term.weight > 0:
                    self.weights.append(term.weight)
                    losses.append(LOSSES.build(name, term.model_extra))
        if not losses:
            raise InputError(
                "no loss has a weight above 0, so nothing would be learnt. Add one, such as l1: 1."
            )
        self.losses = nn.ModuleList(losses)
        self.smallest_side = max(loss.smallest_side for loss in losses)
        self.needs_teacher = any(loss.needs_teacher for loss in losses)

    def forward(self, comparison: Comparison) -> Tensor:
        # Half precision swamps the small differences that these losses measure.
        with torch.autocast(comparison.output.device.type, enabled=False):
            terms: list[Tensor] = [
                weight * loss(comparison) for weight, loss in zip(self.weights, self.losses, strict=True)
            ]
        return sum(terms[1:], terms[0])
