"""Random search and TPE (Bergstra et al., 2011), with Optuna's samplers.

Optuna is imported inside functions, because it is slow to import and `train` runs without it.
"""

import functools
import json
import math
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lightning_modules.jobs.schema import Options
from sweeps.analysis.objective import row_score, sign
from sweeps.config.configuration import Configuration
from sweeps.config.model import Range
from sweeps.record.record import OPEN, Record
from sweeps.search import SEARCHES
from sweeps.search.proposing import MAX_ATTEMPTS, PointSearch, searched

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial

GUIDED_ATTEMPTS = 4
"""TPE gives way to random draws after this many, because in a small space it keeps repeating its best."""


@SEARCHES.register("tpe")
class TpeSearch(PointSearch):
    """Samples near the points that scored well. The Optuna study is rebuilt from the record each time."""

    def suggest(self, record: Record) -> Iterator[Options]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study, tried = optuna.create_study(direction="maximize"), len(searched(record))
        study.add_trials(self.history(record) if self.learns else [])
        startup = min(10, max(4, self.planned // 4))
        for attempt in range(MAX_ATTEMPTS):
            seed = zlib.crc32(f"{self.space.sweep.search.seed} {tried} {attempt}".encode())
            study.sampler = (
                optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup, constant_liar=True)
                if self.learns and attempt < GUIDED_ATTEMPTS
                else optuna.samplers.RandomSampler(seed)
            )
            trial = study.ask(self._distributions)
            # Samplers ignore failed trials, so a rejected point does not affect the next attempt.
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            yield self._point(trial.params)

    def history(self, record: Record) -> Iterator["FrozenTrial"]:
        """The record's configurations as Optuna trials. A crash says nothing, so it is left out."""
        from optuna.trial import TrialState, create_trial

        direction = sign(record.header)
        for number, configuration in searched(record).items():
            # The mixture search fixes the mixture, so an earlier search's point may lie outside this space.
            if (status := record.status(number)) == "failed" or self.space.excludes(configuration):
                continue
            decisions = filter(None, (record.decisions[step].get(number) for step in configuration.rungs))
            at_rungs = {decision.step: direction * decision.score for decision in decisions}
            state, value = TrialState.RUNNING if status in OPEN else TrialState.PRUNED, None
            if status not in (*OPEN, "pruned"):
                # A trial that diverged or ran out of memory has no score, and marks its region as bad.
                score = row_score(record, number)
                state, value = TrialState.COMPLETE, -math.inf if score is None else direction * score
            yield create_trial(
                state=state,
                value=value,
                params=self._params(configuration),
                distributions=self._distributions,
                intermediate_values=at_rungs,
            )

    @functools.cached_property
    def _distributions(self) -> dict[str, "BaseDistribution"]:
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        each: dict[str, BaseDistribution] = {}
        for path, dimension in self.space.dimensions.items():
            if isinstance(dimension, list):
                each[path] = CategoricalDistribution(list(dict.fromkeys(map(_as_choice, dimension))))
            elif not isinstance(dimension, Range):
                each |= {
                    f"{path}:{name}": FloatDistribution(0, 1) for name in self.space.regions[path].sources
                }
            elif self.space.is_whole(path):
                each[path] = IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
            else:
                each[path] = FloatDistribution(dimension.low, dimension.high, dimension.log)
        return each

    def _point(self, params: Options) -> Options:
        point: Options = {}
        for path, dimension in self.space.dimensions.items():
            if isinstance(dimension, list):
                point[path] = next(value for value in dimension if _as_choice(value) == params[path])
            elif isinstance(dimension, Range):
                value = params[path]
                # Round to four digits, so that the value shown is the value trained with.
                short = value if isinstance(value, int) else float(f"{value:.4g}")
                point[path] = min(max(short, dimension.low), dimension.high)
            else:
                # Normalised exponential draws are uniform over the simplex.
                region = self.space.regions[path]
                draws = [
                    1e-9 - math.log(1 - params[f"{path}:{name}"] * (1 - 1e-9)) for name in region.sources
                ]
                point[path] = region.whole_ratio(region.spread(draws), tolerance=0.005)
        return point

    def _params(self, configuration: Configuration) -> Options:
        """The inverse of `_point`."""
        params: Options = {}
        point = configuration.point
        for path, dimension in self.space.dimensions.items():
            if path in self.space.regions:
                region = self.space.regions[path]
                draws = (
                    len(region.sources)
                    * (self.space.shares(configuration, path) - region.low).clip(0)
                    / (1 - region.low.sum())
                )
                params |= {
                    f"{path}:{name}": 1 - math.exp(-draw)
                    for name, draw in zip(region.sources, draws, strict=True)
                }
            else:
                params[path] = _as_choice(point[path]) if isinstance(dimension, list) else point[path]
        return params


@SEARCHES.register("random")
class RandomSearch(TpeSearch):
    """Samples uniformly, whatever the results."""

    learns = False


def _as_choice(value: object) -> str:
    return json.dumps(value, sort_keys=True)
