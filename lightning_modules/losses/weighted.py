"""The weighted sum of losses that a trial trains on."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, NonNegativeFloat
from torch import Tensor, nn

from data_shards.common.validation import validated
from data_shards.errors import InputError, inside
from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison
from lightning_modules.tensors import scaled


class WeightedLoss(nn.Module):
    """Terms such as `{"ssim": {"weight": 0.2}}`, where the keys beside `weight` are that loss's options.

    A term of weight 0 has its name and options checked, but is never built or computed.
    """

    def __init__(self, terms: Mapping[str, Mapping[str, Any]]) -> None:
        super().__init__()
        self.weights: list[float] = []
        self.names: list[str] = []
        losses = []
        for name, options in resolve_terms(terms).items():
            self.names.append(name)
            self.weights.append(options.pop("weight"))
            with inside(name):
                losses.append(LOSSES.build(name, options))
        self.losses = nn.ModuleList(losses)
        self.smallest_side = max(loss.smallest_side for loss in losses)
        self.needs_teacher = any(loss.needs_teacher for loss in losses)

    def forward(self, comparison: Comparison) -> Tensor:
        return added(self.terms(comparison))

    def terms(self, comparison: Comparison) -> list[Tensor]:
        """Each loss times its weight, in the order of `names`."""
        # Half precision swamps the small differences that these losses measure.
        device = comparison.output.device.type
        with torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext():
            return [
                scaled(loss(comparison), weight)
                for weight, loss in zip(self.weights, self.losses, strict=True)
            ]


def added(terms: list[Tensor]) -> Tensor:
    """The sum, without the kernel that adding the first term to 0 would launch."""
    return sum(terms[1:], terms[0])


class _Term(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)
    weight: NonNegativeFloat


def _term(settings: Any) -> _Term:
    if isinstance(settings, Mapping):
        return validated(_Term, settings)
    try:
        return validated(_Term, {"weight": settings})
    except InputError as error:  # The user wrote no `weight` to point at.
        raise InputError(str(error)) from None


def resolve_terms(written: str | Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Validate a trial's `loss`, and return each term's weight and options. Terms of weight 0 are dropped."""
    terms = {}
    for name, settings in sorted(({written: 1} if isinstance(written, str) else written).items()):
        with inside(name):
            term = _term(settings)
            options = LOSSES.resolve(name, term.model_extra or {})
        if term.weight > 0:
            terms[name] = {"weight": term.weight, **options}
    if not terms:
        raise InputError("no loss has a weight above 0, so nothing would be learnt. Add one, such as l1: 1.")
    return terms
