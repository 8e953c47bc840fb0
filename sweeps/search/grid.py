"""Searches whose configurations are all known in advance: the grid, and the single run of `train`."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator

from data_shards.errors import InputError
from sweeps.config.configuration import Configuration
from sweeps.config.model import MAX_TRIALS
from sweeps.config.space import Space
from sweeps.record.record import Record
from sweeps.search import SEARCHES
from sweeps.search.base import Expense, Request, Search, distinct_steps
from sweeps.search.budget import Budget
from sweeps.search.proposing import ProposingSearch, distinct


class ListedSearch(ProposingSearch):
    """Trains the given configurations. It records them all before the first job starts."""

    adaptive = False

    def __init__(self, space: Space, budget: Budget, configurations: Iterable[Configuration]) -> None:
        super().__init__(space, budget)
        self.examples = distinct(configurations)
        self.planned, steps = len(self.examples), distinct_steps(self.examples, self.seeds)
        self.set_expenses([Expense("trials", self.planned, steps)], steps)

    def first_trials(self, record: Record) -> list[Request]:
        return self._all_trials

    def propose(self, record: Record) -> Configuration | None:
        """The first configuration that the record lacks. Only the mixture search finds one missing."""
        new = (each for each in self._all_trials if record.updated(each.key, each.configuration))
        return next((each.configuration for each in new), None)

    @functools.cached_property
    def _all_trials(self) -> list[Request]:
        return [request for example in self.examples for request in self.trials_of(example)]


@SEARCHES.register("grid")
class GridSearch(ListedSearch):
    """Trains every combination of the listed values."""

    def __init__(self, space: Space, budget: Budget) -> None:
        lists = {}
        for path, dimension in space.dimensions.items():
            if not isinstance(dimension, list):
                raise InputError("a grid needs a list here. Give one, or use `method: tpe`.", ("space", path))
            lists[path] = dimension
        if (size := math.prod(map(len, lists.values()))) > MAX_TRIALS:
            raise InputError(
                f"the grid has {size:,} points, over the limit of {MAX_TRIALS:,}. Use `method: tpe`.",
                ("space",),
            )
        points = (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
        super().__init__(space, budget, map(space.configuration, points))
        if (trials := space.sweep.search.trials) is not None and trials < self.planned:
            raise InputError(
                f"the grid has {self.planned} points, and trains them all. "
                "Remove `search.trials`, or set `method: tpe`.",
                ("search", "trials"),
            )


class SingleRun(Search):
    """Trains the `trial` section once. It ignores the `search` section, budgets included."""

    adaptive, planned = False, 1

    def __init__(self, space: Space) -> None:
        super().__init__(space, Budget())
        self.seeds, self.fresh_seeds, self.prunes = [space.sweep.trial.seed], [], False
        self.examples = [space.configuration({}).model_copy(update={"origin": "train"})]
        self.least_steps = self.examples[0].settings.steps
        self.expenses = [Expense("trials", 1, self.least_steps)]

    def ask(self, record: Record, slots: int) -> Iterator[list[Request]]:
        yield [Request(self.examples[0], self.seeds[0])]
