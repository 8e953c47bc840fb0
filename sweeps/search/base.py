"""The interface between a search and the scheduler."""

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sweeps.config.configuration import Configuration
from sweeps.record.entries import Entry, Purpose
from sweeps.record.record import Record
from sweeps.search.budget import Budget

if TYPE_CHECKING:
    from sweeps.config.space import Space  # It imports torch.


@dataclass(frozen=True)
class Request:
    """A trial that a search wants. Asking for it again never runs it again."""

    configuration: Configuration
    seed: int
    purpose: Purpose = "search"
    fold: int = 0
    """Fold 0 for `search.seeds`, and fold n for the nth fresh seed. A seed that has run keeps its fold."""

    @functools.cached_property
    def key(self) -> str:
        return self.configuration.settings.key


class Expense(NamedTuple):
    """One line of the plan that `check` prints. `steps` is the most that all its runs take together."""

    purpose: str
    runs: int
    steps: int


class Search(ABC):
    """A pure function from the record to the trials that should run. A restart therefore loses nothing.

    Most searches subclass `PointSearch`, which sets the attributes below and implements `ask`.
    """

    planned: int
    """How many configurations it expects to train."""
    examples: list[Configuration]
    """What `check` tries out: all its configurations or, if it is `adaptive`, the corners of its space."""
    expenses: list[Expense]
    least_steps: int
    """The steps without which it cannot finish. A smaller `search.steps` is refused."""
    confirming_steps = 0
    """The part of `least_steps` that repeats finalists on fresh seeds."""
    adaptive = True
    """Whether its configurations are unknown until it runs."""
    prunes = False
    """Whether its trials may be stopped early. `search.early_stopping` overrides this default."""

    def __init__(self, space: "Space", budget: Budget) -> None:
        self.space, self.budget = space, budget
        self.seeds, self.fresh_seeds = space.sweep.seeds, space.sweep.fresh_seeds
        if space.sweep.search.early_stopping is not None:
            self.prunes = space.sweep.search.early_stopping
        # `ask` reaches the same conclusion many times, and the user should read it once.
        self.log_once = functools.cache(logging.getLogger(__name__).log)

    @property
    def uses_fresh_seeds(self) -> bool:
        """Whether it will repeat trials on other folds. If not, fold 0 is the fixed split."""
        return bool(self.fresh_seeds) and self.planned > 1

    @abstractmethod
    def ask(self, record: Record, slots: int) -> Iterator[list[Request] | Entry]:
        """Yield the trials that should run now, in groups, with the most urgent first.

        The scheduler records a whole group at once, and reads the next only if no job of this one can start.
        An unfinished trial goes on only while it is asked for. The sweep is complete when no job is running
        and nothing that is yielded is left to do. To record a choice, yield an entry that the record lacks.

        Args:
            record: Everything that has happened so far. Do not change it.
            slots: How many jobs can run at once.
        """


def have_ended(record: Record, requests: list[Request]) -> bool:
    """Whether none of these trials has anything left to run. Use it after yielding them, to wait for them."""
    trials = (record.find_trial(each.key, each.seed, each.purpose) for each in requests)
    return not any(trial and trial.key in record.open_trials for trial in trials)


def distinct_steps(configurations: list[Configuration], seeds: list[int]) -> int:
    """The steps that these configurations take on these seeds. A job that they share counts once."""
    jobs = {
        job.id: job.steps for each in configurations for seed in seeds for job in each.settings.jobs(seed)
    }
    return sum(jobs.values())
