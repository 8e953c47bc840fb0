"""The mixture search: estimate the best mixture from cheap branches, and then train it from scratch.

1. Search any other fields of the space on equal weights, and keep their best values.
2. Run a repeat: train one trunk, and branch it on a few mixtures. Each repeat has its own seed and fold.
3. After two repeats, stop once the answer is within the tolerance, or when the seeds or the budget run out.
4. Train the answer from scratch, with the user's schedule and the first repeat's seed and fold.

A trial whose schedule is the user's own cannot be branched. A repeat then trains each mixture in full.
"""

import logging
import math
from collections.abc import Iterator
from itertools import filterfalse

from data_shards.errors import InputError
from lightning_modules.jobs.schema import Options
from sweeps.analysis.branch_answer import BranchAnswer
from sweeps.analysis.peers import Peers
from sweeps.config.configuration import Configuration
from sweeps.config.space import Space
from sweeps.record.entries import Purpose
from sweeps.record.record import CRASHED, OPEN, Record
from sweeps.search import SEARCHES
from sweeps.search.base import Expense, Request, Search, distinct_steps, have_ended
from sweeps.search.branches import can_branch, check_branches, design, design_run, middle, only_simplex
from sweeps.search.budget import Budget
from sweeps.search.finalists import best_first
from sweeps.search.grid import GridSearch
from sweeps.search.proposing import ProposingSearch, searched
from sweeps.search.sampled import TpeSearch

MIN_REPEATS = 2
FULL_RUNS = "a full run of each mixture, since this schedule cannot be branched"


@SEARCHES.register("mixture")
class MixtureSearch(Search):
    def __init__(self, space: Space, budget: Budget) -> None:
        super().__init__(space, budget)
        if self.prunes:
            raise InputError(
                "the mixture search does not prune trials. Remove `early_stopping`.",
                ("search", "early_stopping"),
            )
        self._path, self._region = only_simplex(space)
        others = space.pinned(self._path, middle(self._region), space.sweep.search.trials)
        corners = list(map(others.configuration, others.corners()))
        for corner in corners:
            check_branches(space, corner.point)
        longest = max(corners, key=_steps)
        self._mixtures = [*design(self._region), *self._own_mixtures(longest.point)]
        self._branches: dict[str, list[Configuration]] = {}
        self._answers: dict[tuple[str, ...], BranchAnswer | None] = {}
        # A space may list both kinds of trial, so the plan allows for the dearer one.
        kinds = (list(filter(can_branch, corners)), list(filterfalse(can_branch, corners)))
        designs = (self._branches_at(max(kind, key=_steps).point, None) for kind in kinds if kind)
        branches = max(designs, key=lambda each: distinct_steps(each, [0]))
        self._repeat_steps, self._run_steps = distinct_steps(branches, [0]), longest.settings.steps
        needed_steps = len(self.seeds) * self._repeat_steps + self._run_steps
        # The other fields leave room for a second repeat too, if one is allowed.
        second = self._repeat_steps * min(len(self.fresh_seeds), max(0, MIN_REPEATS - len(self.seeds)))
        search_others = GridSearch if others.sweep.method == "grid" else TpeSearch
        self._others: ProposingSearch = search_others(others, budget.reserving(needed_steps + second))
        self._has_others = self._others.planned > 1
        first = self._others.expenses if self._has_others else []
        self.least_steps = needed_steps + self._others.least_steps * self._has_others
        spare = (budget.steps - needed_steps - sum(each.steps for each in first)) / self._repeat_steps
        repeats = len(self.seeds) + int(max(0, min(len(self.fresh_seeds), spare)))
        certain = min(repeats, max(MIN_REPEATS, len(self.seeds)))
        purpose = "trunks and their branches" if branches[0].is_branch else FULL_RUNS
        self.expenses = [
            *(each._replace(purpose="other fields, on equal weights") for each in first),
            Expense(purpose, certain * len(branches), certain * self._repeat_steps),
            Expense(
                "further repeats, until the answer is decided",
                (repeats - certain) * len(branches),
                (repeats - certain) * self._repeat_steps,
            ),
            Expense("the answer, from scratch", 1, self._run_steps),
        ]
        self.planned = self._others.planned * self._has_others + len(branches) + 1
        self.examples = self._others.examples + [space.configuration(each.point) for each in branches]

    def ask(self, record: Record, slots: int) -> Iterator[list[Request]]:
        if self._has_others:
            yield from self._ask_others(record, slots)
        if (point := self._best_point(record)) is None:
            return
        branches = self._branches_at(point, record)
        requested: list[Request] = []
        folds = dict.fromkeys(self.seeds, 0) | {seed: n for n, seed in enumerate(self.fresh_seeds, 1)}
        for done, (seed, fold) in enumerate(folds.items()):
            # Full runs are ranked, and like any other rows only on the search's own seeds.
            purpose: Purpose = "confirm" if fold and not branches[0].is_branch else "search"
            repeat = [Request(each, seed, purpose, fold) for each in branches]
            is_begun = any(record.find_trial(each.key, seed, "search") for each in repeat)
            if fold and not is_begun and not self._wants_another_repeat(record, done, requested):
                break
            requested += repeat
            yield repeat
        if self._have_ended(record, requested) and (answer := self._answer(record)):
            yield from self._ask_answer(record, point, answer)

    def _own_mixtures(self, point: Options) -> list[str]:
        ratios = []
        for index, written in enumerate(self.space.sweep.search.mixtures):
            try:
                shares = self.space.shares(
                    self.space.configuration({**point, self._path: written}), self._path
                )
            except InputError as error:
                raise InputError(str(error), ("search", "mixtures", index)) from None
            if not self._region.allows(shares):
                raise InputError(
                    "this mixture is outside the simplex's bounds. Widen them, or remove it.",
                    ("search", "mixtures", index),
                )
            ratios.append(self._region.whole_ratio(shares, tolerance=0.001))
        return ratios

    def _ask_others(self, record: Record, slots: int) -> Iterator[list[Request]]:
        yield [Request(each, seed) for each in searched(record).values() for seed in self.seeds]
        has_room = len(record.open_trials) < slots or not self._others.learns
        if has_room and (configuration := self._others.propose(record)):
            yield [Request(configuration, seed) for seed in self.seeds]

    def _best_point(self, record: Record) -> Options | None:
        """The values of the other fields, or None until they are chosen."""
        if not self._has_others:
            return self._others.examples[0].point
        numbers = list(searched(record))
        if any(record.status(number) in OPEN for number in numbers):
            return None
        return next((record.configurations[n].configuration.point for n in best_first(record, numbers)), None)

    def _branches_at(self, point: Options, record: Record | None) -> list[Configuration]:
        """A run that has branches already keeps their length, so that its finished ones still count."""
        recorded = (
            (each.configuration.settings.branch for each in record.configurations.values()) if record else ()
        )
        like = next(filter(None, recorded), None)
        key = repr((point, like and like.schedule))
        if key not in self._branches:
            branches = (design_run(self.space, {**point, self._path: each}, like) for each in self._mixtures)
            self._branches[key] = list({each.settings.key: each for each in branches}.values())
        return self._branches[key]

    def _wants_another_repeat(self, record: Record, done: int, requested: list[Request]) -> bool:
        # The first two run side by side, unless the second might turn out to cost too many hours.
        if done >= MIN_REPEATS or self.budget.gpu_seconds < math.inf:
            if not self._have_ended(record, requested):
                return False
            if (answer := self._answer(record)) is None or answer.is_decided:
                return False
        return self.budget.reserving(self._run_steps).affords(record, self._repeat_steps)

    def _have_ended(self, record: Record, requested: list[Request]) -> bool:
        """A crashed branch has not. The next launch retries it, and its score may change the answer."""
        trials = (record.find_trial(each.key, each.seed, "search") for each in requested)
        return have_ended(record, requested) and not any(
            trial and record.trial_status(trial) in CRASHED for trial in trials
        )

    def _answer(self, record: Record) -> BranchAnswer | None:
        """The scheduler asks many times between two results, so the fit is kept until the next one."""
        if (key := tuple(record.outcomes)) not in self._answers:
            peers = Peers(record)
            self._answers = {key: BranchAnswer(peers, peers.estimate) if peers.estimate else None}
        return self._answers[key]

    def _ask_answer(self, record: Record, point: Options, answer: BranchAnswer) -> Iterator[list[Request]]:
        if answer.number:
            configuration = record.configurations[answer.number].configuration
        else:
            configuration = self.space.configuration({**point, self._path: answer.ratio})
            if configuration.settings.key not in record.numbers and not self.budget.affords(
                record, self._run_steps
            ):
                self.log_once(logging.WARNING, "The budget cannot pay for training the answer. Raise it.")
                return
        request = Request(
            configuration.model_copy(update={"origin": "mixture", "reasons": ["answer"]}), self.seeds[0]
        )
        yield [request]
        if answer.number and self.fresh_seeds and record.header.has_test_split:
            yield [Request(request.configuration, request.seed, "test")]


def _steps(configuration: Configuration) -> int:
    return configuration.settings.steps
