"""Every combination, each trained in full."""

import itertools
import math
from collections.abc import Iterable

from data_shards.errors import InputError
from sweeps.config.configuration import Configuration
from sweeps.config.model import MAX_TRIALS
from sweeps.config.space import Space
from sweeps.record.record import Record
from sweeps.search.base import Expense, distinct_steps


class Listed:
    """Trains the configurations that it is given. Equal ones become one, under all their names."""

    adaptive = False

    def __init__(self, configurations: Iterable[Configuration], seeds: list[int]) -> None:
        distinct: dict[str, Configuration] = {}
        for configuration in configurations:
            first = distinct.setdefault(configuration.settings.key, configuration)
            first.rows = list(dict.fromkeys(first.rows + configuration.rows))
        self.examples = list(distinct.values())
        self.planned = len(distinct)
        self.least_steps = distinct_steps(self.examples, seeds)
        self.expenses = [Expense("trials", self.planned, self.least_steps)]
        self._remaining = iter(self.examples)

    def propose(self, record: Record) -> Configuration | None:
        return next(self._remaining, None)


def grid_search(space: Space) -> Listed:
    lists = {}
    for path, dimension in space.dimensions.items():
        if not isinstance(dimension, list):
            raise InputError("a grid needs a list here. Give one, or use `method: tpe`.", ("space", path))
        lists[path] = dimension
    if (points := math.prod(map(len, lists.values()))) > MAX_TRIALS:
        raise InputError(
            f"the grid has {points:,} points, over the limit of {MAX_TRIALS:,}. Use `method: tpe`.",
            ("space",),
        )
    each_point = (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
    grid = Listed(map(space.configuration, each_point), space.sweep.seeds)
    if (trials := space.sweep.search.trials) is not None and trials < grid.planned:
        raise InputError(
            f"the grid has {grid.planned} points, and trains them all. Remove this, or set `method: tpe`.",
            ("search", "trials"),
        )
    return grid
