"""Schedules that go from the peak rate to a lowest one, over whatever length they are given."""

import math

from pydantic import NonNegativeFloat

from data_shards.errors import InputError
from lightning_modules.methods.schedules import SCHEDULES
from lightning_modules.methods.schedules.base import Schedule, Span


def check_lowest(lowest: float, peak: float) -> None:
    if lowest > peak:
        raise InputError(f"{lowest:g} is above `lr`, which is {peak:g}. Lower it.", ("min_lr",))


def half_cosine(passed: float) -> float:
    return (1 + math.cos(math.pi * passed)) / 2


@SCHEDULES.register("constant")
class Constant(Schedule):
    def __init__(self) -> None:
        """It has no options."""

    def rate(self, peak: float, step: int, span: Span) -> float:
        return peak


class _Decaying(Schedule):
    def __init__(self, min_lr: NonNegativeFloat = 0.0) -> None:
        self._lowest = min_lr

    def remaining(self, step: int, span: Span) -> float:
        """The share of the fall from the peak to the lowest rate that is still to come."""
        raise NotImplementedError

    def rate(self, peak: float, step: int, span: Span) -> float:
        return self._lowest + (peak - self._lowest) * self.remaining(step, span)

    def check(self, peak: float, span: Span) -> None:
        check_lowest(self._lowest, peak)


@SCHEDULES.register("cosine")
class Cosine(_Decaying):
    def remaining(self, step: int, span: Span) -> float:
        return half_cosine(span.passed(step))


@SCHEDULES.register("linear")
class Linear(_Decaying):
    def remaining(self, step: int, span: Span) -> float:
        return 1 - span.passed(step)


@SCHEDULES.register("final_quarter")
class FinalQuarter(_Decaying):
    parts = 4

    def remaining(self, step: int, span: Span) -> float:
        return min(1.0, self.parts * (1 - step / span.steps))


@SCHEDULES.register("final_sixth")
class FinalSixth(FinalQuarter):
    parts = 6
