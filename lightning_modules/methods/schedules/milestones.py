"""Schedules that change at given steps, counted from the start of the warm-up as BasicSR counts them."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Annotated

from pydantic import Field, NonNegativeFloat

from data_shards.errors import InputError
from lightning_modules.jobs.schema import Steps
from lightning_modules.methods.schedules import SCHEDULES
from lightning_modules.methods.schedules.base import Schedule, Span
from lightning_modules.methods.schedules.decaying import check_lowest, half_cosine

Length = Annotated[Steps, Field(gt=0)]
Lengths = Annotated[list[Length], Field(min_length=1)]
Gamma = Annotated[float, Field(gt=0, le=1)]


def _one_each(values: list[float] | float, count: int, of: str, option: str) -> list[float]:
    if not isinstance(values, list):
        return [values] * count
    if len(values) != count:
        raise InputError(f"there are {count} `{of}`, and {len(values)} of these. Give one each.", (option,))
    return values


@SCHEDULES.register("step")
class Step(Schedule):
    """Multiplies the rate by `gamma` after `every` steps, again and again."""

    def __init__(self, every: Length, gamma: Gamma = 0.1, min_lr: NonNegativeFloat = 0.0) -> None:
        self._every, self._gamma, self._lowest = every, gamma, min_lr

    def rate(self, peak: float, step: int, span: Span) -> float:
        return max(self._lowest, peak * self._gamma ** (step // self._every))

    def check(self, peak: float, span: Span) -> None:
        check_lowest(self._lowest, peak)


@SCHEDULES.register("multistep")
class MultiStep(Schedule):
    """Multiplies the rate by `gamma` at each milestone. A restart sets it to its weight times the peak."""

    def __init__(
        self,
        milestones: Lengths,
        gamma: Gamma = 0.1,
        restarts: list[Annotated[Steps, Field(ge=0)]] | None = None,
        restart_weights: list[NonNegativeFloat] | NonNegativeFloat = 1.0,
    ) -> None:
        restarts = restarts or []
        weights = _one_each(restart_weights, len(restarts), "restarts", "restart_weights")
        if not restarts and restart_weights != 1:
            raise InputError(
                "there are no `restarts` to weigh. Add some, or remove this.", ("restart_weights",)
            )
        self._milestones, self._gamma = sorted(milestones), gamma
        self._weights = {0: 1.0} | dict(zip(restarts, weights, strict=True))
        self._restarts = sorted(self._weights)

    def rate(self, peak: float, step: int, span: Span) -> float:
        restart = self._restarts[bisect_right(self._restarts, step) - 1]
        falls = bisect_right(self._milestones, step) - bisect_right(self._milestones, restart)
        return peak * self._weights[restart] * self._gamma**falls


@SCHEDULES.register("cosine_restarts")
class CosineRestarts(Schedule):
    """One cosine decay in each period (Loshchilov and Hutter, ICLR 2017), scaled by the period's weight.

    As in BasicSR, a period's last step is at its lowest rate, and the restart comes one step later.
    """

    def __init__(
        self,
        periods: Lengths,
        restart_weights: list[NonNegativeFloat] | NonNegativeFloat = 1.0,
        min_lr: list[NonNegativeFloat] | NonNegativeFloat = 0.0,
    ) -> None:
        self._periods, self._ends = periods, list(accumulate(periods))
        self._weights = _one_each(restart_weights, len(periods), "periods", "restart_weights")
        self._lowest = _one_each(min_lr, len(periods), "periods", "min_lr")

    def rate(self, peak: float, step: int, span: Span) -> float:
        index = bisect_left(self._ends, step)
        period, lowest = self._periods[index], self._lowest[index]
        passed = (step - self._ends[index] + period) / period
        return lowest + self._weights[index] * (peak - lowest) * half_cosine(passed)

    def check(self, peak: float, span: Span) -> None:
        # One period's `min_lr` may lie above the peak, which makes that period a rise.
        check_lowest(min(self._lowest), peak)
        if self._ends[-1] < span.steps:
            raise InputError(
                f"these add up to {self._ends[-1]:,} of the {span.steps:,} steps. Lengthen them.",
                ("periods",),
            )
