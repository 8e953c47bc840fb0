"""Random search and TPE (Bergstra et al., 2011), through Optuna's ask and tell.

The study lives in memory and is rebuilt from the record.
"""

import json
import math
import zlib

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from data_shards.errors import InputError
from lightning_modules.settings import Options
from sweeps.analysis.objective import row_score, sign
from sweeps.config.configuration import Configuration
from sweeps.config.model import Range
from sweeps.config.space import Space
from sweeps.record.record import OPEN, Record
from sweeps.search.grid import Listed

DEFAULT_TRIALS = 20
GUIDED_ATTEMPTS = 4
MOST_ATTEMPTS = 1000


class Sampled:
    adaptive = True

    def __init__(self, space: Space) -> None:
        self._space = space
        self._sweep = space.sweep
        self.examples = Listed(map(space.configuration, space.corners())).examples
        self.planned = self._sweep.search.trials or DEFAULT_TRIALS
        if space.corners_are_everything:
            self.planned = min(self.planned, len(self.examples))
        self._distributions = dict(self._each_distribution())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(direction="maximize")
        self._asked: dict[int, optuna.Trial] = {}
        self._seen: set[int] = set()

    def propose(self, record: Record) -> Configuration | None:
        self._catch_up(record)
        if len(self._seen) >= self.planned:
            return None
        for attempt in range(MOST_ATTEMPTS):
            self._study.sampler = self._sampler(attempt)
            trial = self._study.ask(self._distributions)
            # What is trained enters the study from the record, by the same road as after a restart.
            self._study.tell(trial, state=TrialState.FAIL)
            try:
                configuration = self._space.configuration(self._point(trial.params))
            except InputError:
                continue
            if record.numbers.get(configuration.settings.key) not in self._seen:
                return configuration
        return None

    def _sampler(self, attempt: int) -> BaseSampler:
        seed = zlib.crc32(f"{self._sweep.search.seed} {len(self._seen)} {attempt}".encode())
        # In a small space TPE keeps returning to its favourite, which has been trained already.
        if self._sweep.method == "random" or attempt >= GUIDED_ATTEMPTS:
            return RandomSampler(seed)
        return TPESampler(seed=seed, n_startup_trials=min(10, max(4, self.planned // 4)), constant_liar=True)

    def _catch_up(self, record: Record) -> None:
        for number, row in record.rows.items():
            if number not in self._seen and row.configuration.origin == "search":
                self._seen.add(number)
                self._study.enqueue_trial(self._params(row.configuration.point))
                self._asked[number] = self._study.ask(self._distributions)
        for number in [number for number in self._asked if record.status(number) not in OPEN]:
            trial, score = self._asked.pop(number), row_score(record, number)
            if record.status(number) == "failed":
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
                draws = {
                    name: -math.log(1 - params[f"{path}:{name}"] + 1e-12)
                    for name in self._sweep.training_sources
                }
                point[path] = {
                    name: round(max(draw / sum(draws.values()), 0), 3) for name, draw in draws.items()
                }
        return point

    def _params(self, point: Options) -> Options:
        params: Options = {}
        for path, dimension in self._space.dimensions.items():
            if dimension == "simplex":
                shares = point[path]
                params |= {
                    f"{path}:{name}": 1 - math.exp(-share * len(shares)) for name, share in shares.items()
                }
            else:
                params[path] = _as_choice(point[path]) if isinstance(dimension, list) else point[path]
        return params


def _as_choice(value: object) -> str:
    return json.dumps(value, sort_keys=True)
