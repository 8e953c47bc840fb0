"""Base classes for searches that train each configuration on `search.seeds`, and then confirm the best."""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice

from data_shards.errors import InputError
from lightning_modules.jobs.schema import Options
from sweeps.analysis.objective import row_score, sign
from sweeps.analysis.repeats import MAX_FINALISTS
from sweeps.config.configuration import Configuration
from sweeps.config.space import Space
from sweeps.record.entries import Entry, Trial
from sweeps.record.record import Record
from sweeps.search.base import Expense, Request, Search
from sweeps.search.budget import Budget
from sweeps.search.finalists import confirm_and_test
from sweeps.search.pruning import rungs

DEFAULT_TRIALS = 20
MAX_CAPPED_TRIALS = 1000
MAX_ATTEMPTS = 1000
"""How many invalid or repeated points end a search."""


class ProposingSearch(Search):
    """Trains the configurations that `propose` returns, and then confirms and tests the finalists."""

    learns = True
    """Whether proposals depend on results. If so, no more trials are open at once than there are slots."""

    @abstractmethod
    def propose(self, record: Record) -> Configuration | None:
        """The next configuration. Return None if there is no more, or none until the open trials end."""

    def ask(self, record: Record, slots: int) -> Iterator[list[Request] | Entry]:
        if not record.started:
            yield self.first_trials(record)
        unfinished = 0
        for trial in filter(lambda trial: self._is_wanted(record, trial), record.open_trials.values()):
            unfinished += 1
            if record.trial_status(trial) == "waiting":
                yield [Request(record.configurations[trial.number].configuration, trial.seed)]
        # Trials that wait for a shared stage count too, or TPE would spend its budget before any result.
        has_room = unfinished < slots or not self.learns
        if has_room and not _is_confirming(record) and (configuration := self.propose(record)):
            yield self.trials_of(configuration)
        if not unfinished:
            yield from confirm_and_test(record, self.fresh_seeds)

    def first_trials(self, record: Record) -> list[Request]:
        """What to record before a launch starts any job: here, seeds that were added to the sweep file."""
        return [
            Request(entry.configuration, seed)
            for number, entry in record.configurations.items()
            for seed in self.seeds
            if seed not in record.trials[number] and entry.configuration.origin not in ("train", "external")
        ]

    def trials_of(self, configuration: Configuration) -> list[Request]:
        if self.prunes:
            configuration = configuration.model_copy(update={"rungs": rungs(configuration.settings)})
        return [Request(configuration, seed) for seed in self.seeds]

    def set_expenses(self, expenses: list[Expense], least_steps: int) -> None:
        """State what the proposals cost. This adds the finalists, and needs `planned` and `examples`."""
        self.own_expenses, self.own_least_steps = expenses, least_steps
        finalists = MAX_FINALISTS if self.adaptive else min(MAX_FINALISTS, self.planned)
        runs = finalists * len(self.fresh_seeds) if self.planned > 1 else 0
        self.confirming_steps = runs * self.longest_steps
        self.expenses = [*expenses, Expense("finalists on fresh seeds", runs, self.confirming_steps)]
        self.least_steps = least_steps + self.confirming_steps

    @property
    def longest_steps(self) -> int:
        return max(example.settings.steps for example in self.examples)

    def budget_for_proposals(self) -> Budget:
        """The budget, with the finalists' fresh seeds set aside."""
        return self.budget.reserving(MAX_FINALISTS * len(self.fresh_seeds) * self.longest_steps)

    def _is_wanted(self, record: Record, trial: Trial) -> bool:
        is_external = record.configurations[trial.number].configuration.is_external
        return trial.purpose == "search" and trial.seed in self.seeds and not is_external


class PointSearch(ProposingSearch):
    """The base for a new search method, which only has to implement `suggest`.

    This class skips points that are invalid or already tried, and keeps to `search.trials` and the budget.
    """

    prunes = True

    def __init__(self, space: Space, budget: Budget) -> None:
        super().__init__(space, budget)
        self.examples = distinct(map(space.configuration, space.corners()))
        self._spendable = spendable = self.budget_for_proposals()
        trials, steps = space.sweep.search.trials, self.longest_steps * len(self.seeds)
        self._most = trials or self.default_trials()
        if space.corners_are_everything:
            self._most = min(self._most, len(self.examples))
        self._fewest = min(2, self._most)
        # How many trials fit in a number of hours is unknown until one has run.
        expected = DEFAULT_TRIALS if budget.gpu_seconds < math.inf and not trials else self._most
        fitting = min(self._most, expected, (spendable.steps - spendable.reserved) / max(1, steps))
        self.planned = max(self._fewest, int(fitting))
        self.set_expenses([Expense("trials", self.planned, self.planned * steps)], self._fewest * steps)

    def default_trials(self) -> int:
        """The most configurations to train if `search.trials` is not set. A finite search gives its size."""
        return MAX_CAPPED_TRIALS if self.budget.is_capped else DEFAULT_TRIALS

    def score(self, record: Record, point: Options) -> float | None:
        """The point's objective, signed so that higher is better. None unless it has trained to its end."""
        number = record.numbers.get(self.space.configuration(point).settings.key)
        score = None if number is None else row_score(record, number)
        return None if score is None else sign(record.header) * score

    @abstractmethod
    def suggest(self, record: Record) -> Iterable[Options]:
        """Yield points such as `{"lr": 0.001}`, best first. The first that is new is trained.

        A point has a value for each path in `self.space.dimensions`. This is called afresh for every new
        configuration, and must depend only on `record`: see `searched` and `self.score`.
        To wait for running trials, return without yielding a new point.
        """

    def propose(self, record: Record) -> Configuration | None:
        if (tried := len(searched(record))) >= self._most:
            return None
        for point in islice(self.suggest(record), tried + MAX_ATTEMPTS):
            try:
                configuration = self.space.configuration(point)
            except InputError:
                continue
            known = record.numbers.get(configuration.settings.key)
            if known is not None and record.configurations[known].configuration.origin != "train":
                continue
            steps = configuration.settings.steps * len(self.seeds)
            if tried < self._fewest or self._spendable.affords(record, steps):
                return configuration
            if not record.open_trials:
                told = "The search ends after %d configurations. The rest of the budget is reserved."
                self.log_once(logging.INFO, told, tried)
            break
        return None


def searched(record: Record) -> dict[int, Configuration]:
    """The configurations that a search of the space has proposed so far, by number."""
    entries = record.configurations.items()
    return {number: each.configuration for number, each in entries if each.configuration.origin == "search"}


def distinct(configurations: Iterable[Configuration]) -> list[Configuration]:
    """The configurations, with equal ones merged under all their row names."""
    by_key: dict[str, Configuration] = {}
    for configuration in configurations:
        first = by_key.setdefault(configuration.settings.key, configuration)
        first.rows = list(dict.fromkeys(first.rows + configuration.rows))
    return list(by_key.values())


def _is_confirming(record: Record) -> bool:
    """Whether the launch's latest job serves only the finalists, which means that proposing is over."""
    latest = next(reversed(record.started), None)
    return latest is not None and all(trial.purpose != "search" for trial in record.trials_by_job[latest])
