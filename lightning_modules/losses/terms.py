"""A trial's loss as written, checked and written out in full."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from data_shards.common.validation import validated
from data_shards.errors import InputError, inside
from lightning_modules.losses import LOSSES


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
