"""Detects a running job that makes no progress. The limit follows the job's own step and scoring times."""

from dataclasses import dataclass, field

from lightning_modules.jobs.heartbeat import Heartbeat

MIN_SECONDS = 90.0
TIMES_EXPECTED = 10
UNTIMED_SECONDS = 1800.0
"""The limit for work of unknown length: importing, compiling, saving, or waiting for a dataset to decode."""


def silence_limit(expected_seconds: float | None, earlier_stalls: int) -> float:
    """The seconds that a job may go without progress before it is restarted.

    Each of the job's `earlier_stalls` doubles the limit, so a job that is only slow gets through in the end.
    """
    timed = None if expected_seconds is None else max(MIN_SECONDS, TIMES_EXPECTED * expected_seconds)
    return (timed or UNTIMED_SECONDS) * 2.0**earlier_stalls


@dataclass
class Silence:
    """How long one running job has shown no progress."""

    earlier_stalls: int
    seconds: float = 0
    is_reported: bool = False
    latest: dict[int, Heartbeat] = field(
        default_factory=lambda: {0: Heartbeat(activity="waiting for a worker")}
    )
    """The latest heartbeat of each rank."""

    def end(self, heartbeat: Heartbeat) -> None:
        self.latest[heartbeat.rank] = heartbeat
        self.seconds, self.is_reported = 0, False

    @property
    def limit(self) -> float:
        return self._limit(self._slowest)

    @property
    def description(self) -> str:
        return f"made no progress for {self.seconds:.0f} s while {self._slowest.activity}"

    @property
    def _slowest(self) -> Heartbeat:
        """The heartbeat with the longest limit, because the other ranks may be waiting for its rank."""
        return max(self.latest.values(), key=self._limit)

    def _limit(self, heartbeat: Heartbeat) -> float:
        return silence_limit(heartbeat.expected_seconds, self.earlier_stalls)
