"""Caps on steps and on GPU-hours, which hold across restarts because spending is in the record."""

import itertools
import math
from dataclasses import dataclass, replace

from sweeps.config.model import SearchSection
from sweeps.record.record import OPEN, Record

# A job stops between steps, and its last validation cannot be cut short.
USABLE_SHARE_OF_HOURS = 0.98


@dataclass(frozen=True)
class Budget:
    steps: float = math.inf
    gpu_seconds: float = math.inf
    reserved: int = 0
    """Steps that are set aside for later trials, such as baselines and finalists."""

    @classmethod
    def of(cls, search: SearchSection) -> "Budget":
        return cls(search.steps or math.inf, (search.gpu_hours or math.inf) * 3600 * USABLE_SHARE_OF_HOURS)

    @property
    def is_capped(self) -> bool:
        return min(self.steps, self.gpu_seconds) < math.inf

    def reserving(self, steps: int) -> "Budget":
        return replace(self, reserved=self.reserved + steps)

    def affords(self, record: Record, steps: int) -> bool:
        """Whether `steps` more fit beside what is spent, reserved, and needed by unfinished trials."""
        if not self.is_capped:
            return True
        promised = _promised_steps(record)
        wanted = promised + steps + self.reserved
        if record.spent.steps + wanted > self.steps:
            return False
        if self.gpu_seconds == math.inf:
            return True
        ended = record.outcomes.values()
        if not (measured := sum(outcome.taken for outcome in ended)):
            # Nothing is known about speed until a first trial has ended.
            return not promised
        rate = record.spent.device_seconds / max(measured, record.spent.steps)
        return record.spent.device_seconds + wanted * rate <= self.gpu_seconds


def _promised_steps(record: Record) -> int:
    """The steps that the unfinished configurations still need."""
    steps = {}
    for trial in record.open_trials.values():
        for job, (start, end) in zip(trial.jobs, itertools.pairwise([0, *trial.ends]), strict=True):
            if job not in record.outcomes and record.status(trial.number) in OPEN:
                steps[job] = end - start - (record.taken[job] if job in record.running else 0)
    return sum(steps.values())
