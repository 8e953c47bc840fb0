"""Learning rate schedules by name or by import path."""

from data_shards.common.registry import Registry
from lightning_modules.jobs.schema import Optimisation, name_of, options_of
from lightning_modules.methods.schedules.base import Schedule, Span

SCHEDULES: Registry[Schedule] = Registry("schedule", __name__)


def build_schedule(settings: Optimisation) -> Schedule:
    return SCHEDULES.build(name_of(settings.schedule), options_of(settings.schedule))


def learning_rate(settings: Optimisation, step: int) -> float:
    """Return the rate of the update that follows `step` earlier ones, under a built-in schedule."""
    schedule, span = build_schedule(settings), Span.of(settings)
    return span.warmed(lambda step: [schedule.rate(settings.lr, step, span)])(step)[0]
