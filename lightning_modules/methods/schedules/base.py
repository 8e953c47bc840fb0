"""The base class of schedules, and the warm-up that all of them share."""

from collections.abc import Callable
from typing import NamedTuple

from torch.optim import Optimizer

from lightning_modules.jobs.schema import Optimisation

Rates = Callable[[int], list[float]]
"""Gives each parameter group's rate for the update that follows so many earlier ones. Steps only go up."""


class Span(NamedTuple):
    """The steps that a schedule covers, which may be those of several stages."""

    steps: int
    warmup: int

    @classmethod
    def of(cls, settings: Optimisation) -> "Span":
        return cls(settings.scheduled_steps, settings.warmup)

    def passed(self, step: int) -> float:
        """The share of the steps after the warm-up that lie before `step`."""
        return max(0, step - self.warmup) / (self.steps - self.warmup)

    def warmed(self, rates: Rates) -> Rates:
        """Replace the warm-up's rates with a linear rise to the schedule's first."""
        first, warmup = rates(0), self.warmup
        return lambda step: [rate * (step + 1) / warmup for rate in first] if step < warmup else rates(step)


class Schedule:
    """A subclass implements `rate`. Its options are its constructor's arguments."""

    def rate(self, peak: float, step: int, span: Span) -> float:
        raise NotImplementedError

    def check(self, peak: float, span: Span) -> None:
        """Raise `InputError`, with the option at fault, if the options do not suit this rate or length."""

    def follow(self, optimizer: Optimizer, span: Span) -> Rates:
        """The rates of a new `optimizer`, whose groups still hold their peaks."""
        peaks = [group["lr"] for group in optimizer.param_groups]
        return lambda step: [self.rate(peak, step, span) for peak in peaks]
