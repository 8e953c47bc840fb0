from typing import NamedTuple, Protocol

from sweeps.config.configuration import Configuration
from sweeps.record.record import Record


class Expense(NamedTuple):
    """One line of a plan."""

    purpose: str
    runs: int
    steps: int
    """Of all those runs together, at most."""


class Search(Protocol):
    """Keeps nothing that it cannot rebuild from the record, so a restart loses nothing."""

    planned: int
    """How many configurations it means to train."""
    adaptive: bool
    """Whether it learns from results, and so should be asked as late as possible."""
    examples: list[Configuration]
    """All its configurations or, if they depend on results, the corners of its space."""
    expenses: list[Expense]
    least_steps: int
    """What it cannot do without."""

    def propose(self, record: Record) -> Configuration | None:
        """The next configuration. None if there is no more, or none until running trials have ended."""


def distinct_steps(configurations: list[Configuration], seeds: list[int]) -> int:
    """The steps that these take, with what they share counted once."""
    jobs = {
        job.id: job.steps for each in configurations for seed in seeds for job in each.settings.jobs(seed)
    }
    return sum(jobs.values())
