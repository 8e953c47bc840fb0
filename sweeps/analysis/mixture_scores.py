"""The measured and the fitted score of mixtures, on one scale on which they may be compared."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from sweeps.analysis.leaderboard import Row
from sweeps.analysis.mixture_estimate import MixtureEstimate, ScoredRun
from sweeps.analysis.objective import sign
from sweeps.analysis.peers import SAME_SHARE, Peers
from sweeps.config.simplex import Floats


@dataclass
class Measured:
    number: int
    shares: Floats
    is_branch: bool
    values: list[float]
    """One gain for each repeat, or else the one score that the leaderboard shows."""

    @property
    def score(self) -> float:
        return fmean(self.values)


class MixtureScores:
    """The objective, or the score on one `source`, of each of `rows` and of the fit.

    The repeats of a mixture search are scored on different scenes, so there a score is the gain over equal
    weights within one repeat. In any other sweep it is the leaderboard's score.
    """

    def __init__(self, peers: Peers, rows: list[Row], is_fitted: bool, source: str | None = None) -> None:
        self._peers, self._source = peers, source
        self.estimate = estimate = peers.estimate if is_fitted else None
        self.are_gains = bool(peers.branches and estimate)
        self.direction = 1 if self.are_gains else sign(peers.record.header)
        """1 if a higher score is better, and otherwise -1."""
        self._level = 0.0
        if estimate and self.are_gains:
            equal = estimate.trunk
            self._level = -float(self.predict(equal[None])[0])
            self.measured = self._gains(estimate, [*(row.number for row in rows), *peers.branches], equal)
            return
        metric = peers.record.header.objective.metric
        self.measured = [
            Measured(
                row.number,
                peers.shares(row.number),
                False,
                [row.metrics[source][metric] if source else row.score or 0],
            )
            for row in rows
        ]
        if estimate:
            # The fit's own level averages in the finalists' other folds.
            expected = self.predict(np.array([each.shares for each in self.measured]))
            self._level = fmean(each.score for each in self.measured) - float(expected.mean())

    def predict(self, mixtures: Floats) -> Floats:
        assert self.estimate is not None
        fit = self.estimate.by_source[self._source] if self._source else self.estimate
        return self.direction * fit.predict(mixtures) + self._level

    def _of_branches(self, estimate: MixtureEstimate, mixtures: Floats) -> Floats:
        if self._source:
            return estimate.by_source[self._source].of_branches.predict(mixtures) + self._level
        return estimate.predict_branches(mixtures) + self._level

    def _gains(self, estimate: MixtureEstimate, numbers: list[int], equal: Floats) -> list[Measured]:
        """A run that is alone in its repeat has nothing to be compared with, and is left out."""
        repeats: dict[Hashable, list[tuple[int, ScoredRun]]] = defaultdict(list)
        for number in numbers:
            for run in self._peers.runs(number):
                repeats[run.repeat].append((number, run))
        found: dict[int, Measured] = {}
        for members in (each for each in repeats.values() if len(each) > 1):
            shares = np.array([run.shares for _, run in members])
            scores = np.array(
                [
                    run.scores[self._source].mean() if self._source else estimate.objective(run)
                    for _, run in members
                ]
            )
            is_equal = np.abs(shares - equal).max(1) <= 2 * SAME_SHARE
            # Until a repeat's equal weights have finished, the fit stands in for them.
            zero = (
                scores[is_equal][0]
                if is_equal.any()
                else (scores - self._of_branches(estimate, shares)).mean()
            )
            for (number, run), score in zip(members, scores, strict=True):
                found.setdefault(number, Measured(number, run.shares, run.is_branch, []))
                found[number].values.append(float(score - zero))
        return sorted(found.values(), key=lambda each: -each.score)
