"""Pure functions that keep jobs within the caps on steps and GPU-hours."""

import math
from collections.abc import Collection
from typing import Literal

from lightning_modules.jobs.schema import Job
from sweeps.record.record import Record
from sweeps.search.budget import USABLE_SHARE_OF_HOURS, Budget

SAVE_SECONDS = 5
"""The time that a healthy job gets to notice a pause and save."""
CHECK_SECONDS = 1
"""The time until the driver next checks the jobs."""
MIN_ALLOWANCE = 0.005
"""A smaller share of the GPU-hours would be spent on just starting and stopping a job."""


def with_allowance(
    job: Job, budget: Budget, record: Record, free_slots: int, running: Collection[Job]
) -> Job | None:
    """The job with its share of the remaining budget, at which it will pause. None if nothing remains."""
    steps = seconds = None
    if budget.steps < math.inf:
        held = sum((each.allowed_steps or 0) - record.taken[each.id] for each in running)
        steps = min(job.steps, int(budget.steps) - record.spent.steps - held)
        if job.steps and steps <= 0:
            return None
    if budget.gpu_seconds < math.inf:
        slots = free_slots + len(running)
        devices = record.launches[-1].devices(slots) / slots
        ends = (record.running[each.id] + (each.allowed_seconds or 0) for each in running)
        held_seconds = devices * sum(max(0, end - record.paid_until) for end in ends)
        left = budget.gpu_seconds - record.spent.device_seconds - held_seconds
        if left < MIN_ALLOWANCE * budget.gpu_seconds:
            return None
        seconds = left / devices / free_slots
    return job.model_copy(update={"allowed_steps": steps, "allowed_seconds": seconds})


def action_at_cap(
    record: Record, budget: Budget, now: float, waited: float
) -> Literal["pause", "kill"] | None:
    """What must happen to the running jobs at the time `now`, so that they stay within `gpu_hours`.

    Jobs are asked to pause shortly before the cap, and are killed at the cap. `waited` is how long they have
    been asked to pause, or have all been silent: however small the cap, a healthy job gets time to save.
    """
    if not record.running:
        return None
    cap, devices = budget.gpu_seconds / USABLE_SHARE_OF_HOURS, record.busy_devices
    spent = record.spent.device_seconds + devices * (now - record.paid_until)
    if spent + devices * CHECK_SECONDS >= cap and waited >= SAVE_SECONDS:
        return "kill"
    in_time = max(0.9 * cap, cap - devices * (SAVE_SECONDS + 2 * CHECK_SECONDS))
    return "pause" if spent >= min(budget.gpu_seconds, in_time) else None
