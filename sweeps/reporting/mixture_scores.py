"""The measured and the fitted score of mixtures, on one scale on which they may be compared."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from sweeps.analysis.mixture_estimate import MixtureEstimate, ScoredRun
from sweeps.analysis.objective import objective_value, sign
from sweeps.analysis.peers import SAME_SHARE, Peers
from sweeps.config.simplex import Floats


@dataclass
class Measured:
    number: int
    shares: Floats
    is_branch: bool
    by_seed: dict[int, float]

    @property
    def score(self) -> float:
        return fmean(self.by_seed.values())


class MixtureScores:
    """The objective, or the score on one `source`, of each configuration in `numbers` and of the fit.

    The repeats of a mixture search are scored on different scenes, so there a score is the gain over equal
    weights within one repeat. In any other sweep it is the score on the seeds that all configurations share.
    """

    def __init__(self, peers: Peers, numbers: list[int], is_fitted: bool, source: str | None = None) -> None:
        self._peers, self._source = peers, source
        self.estimate = estimate = peers.estimate if is_fitted else None
        self.are_gains = bool(peers.branches and estimate)
        self.direction = 1 if self.are_gains else sign(peers.record.header)
        """1 if a higher score is better, and otherwise -1."""
        self._level = 0.0
        if estimate and self.are_gains:
            equal = estimate.region.nearest(np.ones(len(peers.sources)))
            self._level = -float(self.predict(equal[None])[0])
            self.measured = self._gains(estimate, [*numbers, *peers.branches], equal)
            return
        self.measured = [Measured(n, peers.shares(n), False, self._shared_scores(n)) for n in numbers]
        if estimate:
            # The fit's own level averages in the finalists' other folds.
            expected = self.predict(np.array([each.shares for each in self.measured]))
            self._level = fmean(each.score for each in self.measured) - float(expected.mean())

    def predict(self, mixtures: Floats) -> Floats:
        assert self.estimate is not None
        fit = self.estimate.by_source[self._source] if self._source else self.estimate
        return self.direction * fit.predict(mixtures) + self._level

    def _shared_scores(self, number: int) -> dict[int, float]:
        header, results = self._peers.record.header, self._peers.record.results(number)
        return {
            seed: fmean(each.scores[self._source][header.objective.metric])
            if self._source
            else objective_value(header, each.scores)
            for seed, each in results.items()
        }

    def _gains(self, estimate: MixtureEstimate, numbers: list[int], equal: Floats) -> list[Measured]:
        """A run that is alone in its repeat has nothing to be compared with, and is left out."""
        repeats: dict[Hashable, list[tuple[int, int, ScoredRun]]] = defaultdict(list)
        for number in numbers:
            for seed, run in zip(self._peers.scores(number), self._peers.runs(number), strict=True):
                repeats[run.repeat].append((number, seed, run))
        found: dict[int, Measured] = {}
        for members in (each for each in repeats.values() if len(each) > 1):
            shares = np.array([run.shares for *_, run in members])
            scores = np.array(
                [
                    run.scores[self._source].mean() if self._source else estimate.objective(run)
                    for *_, run in members
                ]
            )
            is_equal = np.abs(shares - equal).max(1) <= 2 * SAME_SHARE
            # Until a repeat's equal weights have finished, the fit stands in for them.
            zero = scores[is_equal][0] if is_equal.any() else (scores - self.predict(shares)).mean()
            for (number, seed, run), score in zip(members, scores, strict=True):
                found.setdefault(number, Measured(number, run.shares, run.is_branch, {}))
                found[number].by_seed[seed] = float(score - zero)
        return sorted(found.values(), key=lambda each: -each.score)
