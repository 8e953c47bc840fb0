"""The mixture search: estimate the best mixture from a few cheap branches, and test it in full runs.

1. Search any other fields of the space on equal weights, and keep their best values.
2. Branch one trunk on a few mixtures, and fit each source's score to the mixture.
3. Train the fit's best mixture (the proposal) and the baselines in full, from scratch.
4. If a baseline beats the proposal, fit again with the full runs, and train the new best mixture.
"""

import logging
import math
from collections.abc import Iterator

import numpy as np

from data_shards.errors import InputError
from lightning_modules.jobs.schema import Options
from sweeps.analysis.certainty import gaps_to_first
from sweeps.analysis.objective import source_means
from sweeps.analysis.response import Response, best_mixture, merit, shares_of
from sweeps.config.configuration import Configuration
from sweeps.config.space import Space
from sweeps.record.record import OPEN, Record
from sweeps.search import SEARCHES
from sweeps.search.base import Expense, distinct_steps
from sweeps.search.branches import branch, check_branches, design, middle, only_simplex, single_sources
from sweeps.search.budget import Budget
from sweeps.search.finalists import best_first
from sweeps.search.grid import GridSearch
from sweeps.search.proposing import ProposingSearch, searched
from sweeps.search.sampled import TpeSearch

BASELINES = ("equal", "natural", "best single")
FULL_RUNS = len(BASELINES)
"""The proposal and two baselines. The search of the other fields has already trained equal weights."""
MAX_FURTHER_RUNS = 2


@SEARCHES.register("mixture")
class MixtureSearch(ProposingSearch):
    def __init__(self, space: Space, budget: Budget) -> None:
        super().__init__(space, budget)
        if self.prunes:
            raise InputError(
                "the mixture search does not prune trials. Remove `early_stopping`.",
                ("search", "early_stopping"),
            )
        self._path, self._region = only_simplex(space)
        sweep, self._design = space.sweep, design(self._region)
        if sweep.search.trials is not None and sweep.search.trials <= FULL_RUNS:
            raise InputError(
                f"the mixture search needs `search.trials` of at least {FULL_RUNS + 1}.", ("search", "trials")
            )
        others = space.pinned(
            self._path, middle(self._region), sweep.search.trials and sweep.search.trials - FULL_RUNS
        )
        corners = list(map(others.configuration, others.corners()))
        for corner in corners:
            check_branches(space, corner.point)
        longest = max(corners, key=lambda each: each.settings.steps)
        branches = [branch(space, {**longest.point, self._path: ratio}) for ratio in self._design]
        self._run_steps = longest.settings.steps * len(sweep.seeds)
        needed = [
            Expense("trunk and branches", len(branches), distinct_steps(branches, sweep.seeds)),
            Expense("proposal, natural weights, best single source", FULL_RUNS, FULL_RUNS * self._run_steps),
        ]
        needed_steps = sum(each.steps for each in needed)
        search_others = GridSearch if others.sweep.method == "grid" else TpeSearch
        self._others: ProposingSearch = search_others(others, budget.reserving(needed_steps))
        self._further = MAX_FURTHER_RUNS
        if sweep.search.trials is not None:
            self._further = min(self._further, sweep.search.trials - FULL_RUNS - self._others.planned)
        first = "other fields, on equal weights" if self._others.planned > 1 else "equal weights"
        expenses = [
            *(each._replace(purpose=first) for each in self._others.own_expenses),
            *needed,
            Expense("only if the fit is contradicted", self._further, self._further * self._run_steps),
        ]
        self.planned = self._others.planned + len(branches) + FULL_RUNS
        self.examples = self._others.examples + [space.configuration(each.point) for each in branches]
        self.set_expenses(expenses, self._others.own_least_steps + needed_steps)

    def propose(self, record: Record) -> Configuration | None:
        if (configuration := self._others.propose(record)) is not None:
            return configuration
        for wanted in self._steps(record):
            number = record.numbers.get(wanted.settings.key)
            known = record.configurations[number].configuration if number else None
            if known is None or not set(wanted.reasons) <= set(known.reasons):
                return wanted
        return None

    def _steps(self, record: Record) -> Iterator[Configuration]:
        """Yield the configurations of steps 2 to 4, up to the first that depends on an unfinished trial."""
        numbers = list(searched(record))
        # If there are no other fields to choose, the branches need not wait.
        if self._others.planned > 1:
            numbers = best_first(record, numbers) if _settled(record, numbers) else []
        if not numbers:
            return
        point = record.configurations[numbers[0]].configuration.point
        yield self._full(point, middle(self._region), "equal")
        branches = [branch(self.space, {**point, self._path: ratio}) for ratio in self._design]
        yield from branches
        sizes = self.space.shares(self._full(point, "natural", "natural"), self._path)
        natural = (
            "natural" if self._region.allows(sizes) else self._region.whole_ratio(self._region.nearest(sizes))
        )
        yield self._full(point, natural, "natural")
        fitted = [record.numbers[each.settings.key] for each in branches]
        if not _settled(record, fitted) or len(best_first(record, fitted)) < 2:
            return
        full = [self._full(point, middle(self._region), "equal"), self._full(point, natural, "natural")]
        by_ratio = dict(zip(self._design, fitted, strict=True))
        singles = best_first(record, [by_ratio[ratio] for ratio in single_sources(self._region)])[:1]
        full += [
            self._full(point, record.configurations[n].configuration.point[self._path], "best single")
            for n in singles
        ]
        proposal = self._full(point, self._fitted_best(record, fitted), "proposal")
        yield from [proposal, *full]
        for _ in range(self._further + 1):
            numbers = list(dict.fromkeys(record.numbers[each.settings.key] for each in [proposal, *full]))
            if not _settled(record, numbers) or not self._is_contradicted(record, numbers):
                return
            full.append(proposal)
            proposal = self._full(point, self._fitted_best(record, fitted + numbers), "refitted")
            known = record.numbers.get(proposal.settings.key)
            spare = len(full) - len(BASELINES) <= self._further
            if (
                known in numbers
                or not spare
                or not (known or self.budget_for_proposals().affords(record, self._run_steps))
            ):
                return
            yield proposal

    def _full(self, point: Options, mixture: str, reason: str) -> Configuration:
        configuration = self.space.configuration({**point, self._path: mixture})
        return configuration.model_copy(update={"origin": "mixture", "reasons": [reason]})

    def _fitted_best(self, record: Record, numbers: list[int]) -> str:
        header, sources = record.header, self._region.sources
        numbers = best_first(record, numbers)
        settings = [record.configurations[number].configuration.settings for number in numbers]
        response = Response(
            np.array([shares_of(each, sources) for each in settings]),
            np.array([source_means(record, number, sources) for number in numbers]),
            np.array([each.branch is None for each in settings], float),
        )
        best = best_mixture(
            lambda shares: merit(header, header.objective, sources, response.predict(shares)), self._region
        )
        return self._region.whole_ratio(best)

    def _is_contradicted(self, record: Record, numbers: list[int]) -> bool:
        """Whether another full run beats the first of these, the proposal, by over a standard error."""
        ranked = best_first(record, numbers)
        if not ranked or ranked[0] == numbers[0]:
            return False
        if numbers[0] in ranked:
            pair = [
                {seed: each.scores for seed, each in record.results(n).items()}
                for n in (ranked[0], numbers[0])
            ]
            gap = gaps_to_first(record.header, pair)[1]
            if gap.behind <= math.hypot(gap.scene_error, gap.seed_error):
                return False
        winner, proposal = (record.configurations[number].label for number in (ranked[0], numbers[0]))
        told = "The full runs contradict the fit: %s beats %s. The search fits again with the full runs."
        self.log_once(logging.WARNING, told, winner, proposal)
        return True


def _settled(record: Record, numbers: list[int]) -> bool:
    return all(record.status(number) not in OPEN for number in numbers)
