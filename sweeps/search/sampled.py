"""Random search and TPE (Bergstra et al., 2011), through Optuna's ask and tell.

The study lives in memory and is rebuilt from the record.
"""

import json
import logging
import math
import zlib

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from data_shards.errors import InputError
from lightning_modules.jobs.schema import Options
from sweeps.analysis.objective import row_score, sign
from sweeps.config.configuration import Configuration
from sweeps.config.model import Range
from sweeps.config.space import Space
from sweeps.record.record import OPEN, Record
from sweeps.search.base import Expense
from sweeps.search.budget import Budget
from sweeps.search.grid import Listed

DEFAULT_TRIALS = 20
MAX_CAPPED_TRIALS = 1000
GUIDED_ATTEMPTS = 4
MAX_ATTEMPTS = 1000

logger = logging.getLogger(__name__)


class Sampled:
    adaptive = True

    def __init__(self, space: Space, budget: Budget) -> None:
        self._space, self._budget = space, budget
        self._sweep = sweep = space.sweep
        self.examples = Listed(map(space.configuration, space.corners()), sweep.seeds).examples
        each = max(example.settings.steps for example in self.examples) * len(sweep.seeds)
        self._most = sweep.search.trials or (MAX_CAPPED_TRIALS if budget.is_capped else DEFAULT_TRIALS)
        if space.corners_are_everything:
            self._most = min(self._most, len(self.examples))
        self._fewest = min(2, self._most)
        # How many trials fit in some hours is known only once one has run.
        is_timed = budget.gpu_seconds < math.inf and not sweep.search.trials
        fitting = min(
            self._most,
            DEFAULT_TRIALS if is_timed else math.inf,
            (budget.steps - budget.reserved) / max(1, each),
        )
        self.planned = max(self._fewest, int(fitting))
        self.least_steps = self._fewest * each
        self.expenses = [Expense("trials", self.planned, self.planned * each)]
        self._told = False
        self._distributions = dict(self._each_distribution())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(direction="maximize")
        self._asked: dict[int, optuna.Trial] = {}
        self._seen: set[int] = set()

    def propose(self, record: Record) -> Configuration | None:
        self._catch_up(record)
        if len(self._seen) >= self._most:
            return None
        for attempt in range(MAX_ATTEMPTS):
            self._study.sampler = self._sampler(attempt)
            trial = self._study.ask(self._distributions)
            # What is trained enters the study from the record, by the same road as after a restart.
            self._study.tell(trial, state=TrialState.FAIL)
            try:
                configuration = self._space.configuration(self._point(trial.params))
            except InputError:
                continue
            known = record.numbers.get(configuration.settings.key)
            if known is None or record.configurations[known].configuration.origin == "train":
                return configuration if self._affords(record, configuration) else None
        return None

    def _affords(self, record: Record, configuration: Configuration) -> bool:
        steps = configuration.settings.steps * len(self._sweep.seeds)
        if len(self._seen) < self._fewest or self._budget.affords(record, steps):
            return True
        if not self._asked and not self._told:
            logger.info(
                "The budget ends the search after %d configurations. The rest is reserved.", len(self._seen)
            )
            self._told = True
        return False

    def _sampler(self, attempt: int) -> BaseSampler:
        seed = zlib.crc32(f"{self._sweep.search.seed} {len(self._seen)} {attempt}".encode())
        # In a small space TPE keeps returning to its favourite, which has been trained already.
        if self._sweep.method == "random" or attempt >= GUIDED_ATTEMPTS:
            return RandomSampler(seed)
        return TPESampler(seed=seed, n_startup_trials=min(10, max(4, self.planned // 4)), constant_liar=True)

    def _catch_up(self, record: Record) -> None:
        for number, row in record.configurations.items():
            if number not in self._seen and row.configuration.origin == "search":
                self._seen.add(number)
                # The mixture search pins the mixture, so an earlier search's row may lie outside.
                if self._space.excludes(row.configuration):
                    continue
                self._study.enqueue_trial(self._params(row.configuration))
                self._asked[number] = self._study.ask(self._distributions)
        for number in [number for number in self._asked if record.status(number) not in OPEN]:
            trial, score = self._asked.pop(number), row_score(record, number)
            for step in record.configurations[number].configuration.rungs:
                if number in record.decisions[step]:
                    trial.report(sign(record.header) * record.decisions[step][number].score, step)
            if record.status(number) == "pruned":
                self._study.tell(trial, state=TrialState.PRUNED)
            elif record.status(number) == "failed":
                self._study.tell(trial, state=TrialState.FAIL)
            else:
                # Divergence and running out of memory say that the region is bad; a crash says nothing.
                self._study.tell(trial, -math.inf if score is None else sign(record.header) * score)

    def _each_distribution(self) -> list[tuple[str, BaseDistribution]]:
        each: list[tuple[str, BaseDistribution]] = []
        for path, dimension in self._space.dimensions.items():
            if isinstance(dimension, list):
                each.append((path, CategoricalDistribution(list(dict.fromkeys(map(_as_choice, dimension))))))
            elif not isinstance(dimension, Range):
                each += [(f"{path}:{name}", FloatDistribution(0, 1)) for name in self._sweep.training_sources]
            elif self._space.is_whole(path):
                each.append((path, IntDistribution(int(dimension.low), int(dimension.high), dimension.log)))
            else:
                each.append((path, FloatDistribution(dimension.low, dimension.high, dimension.log)))
        return each

    def _point(self, params: Options) -> Options:
        point: Options = {}
        for path, dimension in self._space.dimensions.items():
            if isinstance(dimension, list):
                point[path] = next(value for value in dimension if _as_choice(value) == params[path])
            elif isinstance(dimension, Range):
                value = params[path]
                # Four digits, so that the value shown is the value trained with.
                short = value if isinstance(value, int) else float(f"{value:.4g}")
                point[path] = min(max(short, dimension.low), dimension.high)
            else:
                # Normalised exponential draws are uniform over the simplex.
                region = self._space.regions[path]
                draws = [
                    1e-9 - math.log(1 - params[f"{path}:{name}"] * (1 - 1e-9)) for name in region.sources
                ]
                point[path] = region.whole_ratio(region.spread(draws), tolerance=0.005)
        return point

    def _params(self, configuration: Configuration) -> Options:
        params: Options = {}
        point = configuration.point
        for path, dimension in self._space.dimensions.items():
            if path in self._space.regions:
                region = self._space.regions[path]
                draws = (
                    len(region.sources)
                    * (self._space.shares(configuration, path) - region.low).clip(0)
                    / (1 - region.low.sum())
                )
                params |= {
                    f"{path}:{name}": 1 - math.exp(-draw)
                    for name, draw in zip(region.sources, draws, strict=True)
                }
            else:
                params[path] = _as_choice(point[path]) if isinstance(dimension, list) else point[path]
        return params


def _as_choice(value: object) -> str:
    return json.dumps(value, sort_keys=True)
