"""Keeping running jobs within the cap on GPU-hours, as a pure function of the record and the time."""

from typing import Literal

from sweeps.record.record import Record
from sweeps.search.budget import USABLE_SHARE_OF_HOURS, Budget

SAVE_SECONDS = 5
"""What a healthy job is given to notice a pause and save."""
LOOK_SECONDS = 1
"""The time until the jobs are next looked at."""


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
    if spent + devices * LOOK_SECONDS >= cap and waited >= SAVE_SECONDS:
        return "kill"
    in_time = max(0.9 * cap, cap - devices * (SAVE_SECONDS + 2 * LOOK_SECONDS))
    return "pause" if spent >= min(budget.gpu_seconds, in_time) else None
