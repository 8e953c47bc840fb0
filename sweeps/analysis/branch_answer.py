"""What the branches of a mixture search say. The search and `recommend` both ask here, so they agree."""

import math
from collections.abc import Callable
from functools import cached_property
from statistics import fmean

import numpy as np

from sweeps.analysis.mixture_estimate import Assessment, Interval, MixtureEstimate
from sweeps.analysis.objective import tolerance
from sweeps.analysis.peers import SAME_SHARE, Peers
from sweeps.config.simplex import Floats, ratio_shares

# A mixture that is already trained stays the answer unless another is expected to gain this much more.
WORTH_ANOTHER_RUN = 1 / 4
"""As a share of the tolerance."""


class BranchAnswer:
    """The mixture to train on. `number` is its configuration, or None while it is not trained in full."""

    def __init__(self, peers: Peers, estimate: MixtureEstimate) -> None:
        self._peers, self._estimate = peers, estimate
        self.tolerance = tolerance(peers.record.header)
        self.ratio, self.number = estimate.region.whole_ratio(estimate.best), None
        self.shares = ratio_shares(self.ratio)
        if peers.numbers:
            expected = estimate.predict(np.array([self.shares, *map(peers.shares, peers.numbers)]))
            if expected[0] - expected[1:].max() <= WORTH_ANOTHER_RUN * self.tolerance:
                self.number = peers.numbers[int(expected[1:].argmax())]
                self.ratio, self.shares = peers.ratio(self.number), peers.shares(self.number)

    @cached_property
    def baselines(self) -> dict[str, Floats]:
        """Equal weights, natural weights and the best single source, each moved within the bounds."""
        region = self._estimate.region
        singles = np.array([region.spread(each) for each in np.eye(len(region.sources))])
        # Bounds can move a single source as far as the middle, which is another baseline already.
        is_apart = np.abs(singles - self._estimate.trunk).max(1) > 2 * SAME_SHARE
        singles = singles[is_apart] if is_apart.any() else singles
        found = {name: region.nearest(self._peers.baseline_shares(name)) for name in ("equal", "natural")}
        return found | {"best single": singles[self._estimate.predict(singles).argmax()]}

    @property
    def repeats(self) -> int:
        """The number of seeds on which the design's mixtures were compared."""
        return len({run.repeat for run in self._estimate.runs if run.is_branch == bool(self._peers.branches)})

    @cached_property
    def shortfall(self) -> float:
        """How far the run from scratch fell below what its repeat's branches predict, if beyond the noise."""
        estimate = self._estimate
        seeds = self._peers.scores(self.number) if self.number else {}
        full_runs = self._peers.runs(self.number) if self.number else []
        misses, is_branched = [], bool(self._peers.branches)
        if self.number in self._peers.design:
            return 0  # It is part of the fit.
        for seed, full_run in zip(seeds, full_runs, strict=True):
            if branches := [run for run in estimate.runs if run.repeat == (seed, is_branched)]:
                fitted = estimate.predict_branches(np.array([run.shares for run in branches]))
                level = fmean(map(estimate.objective, branches)) - fitted.mean()
                misses.append(estimate.predict(self.shares[None])[0] + level - estimate.objective(full_run))
        # The full run has a course and a schedule of its own, so it is noisier than a further branch.
        allowed = max(self.tolerance, 2 * math.sqrt(2) * estimate.run_noise)
        return fmean(misses) if misses and fmean(misses) > allowed else 0

    @cached_property
    def _assess(self) -> Callable[[float], Assessment]:
        return self._estimate.assessor(self.shares, list(self.baselines.values()))

    @cached_property
    def assessment(self) -> Assessment:
        """The bound, and the gains over `baselines`. Both are widened by any `shortfall`."""
        at_risk, gains = self._assess(1)
        widened = [Interval(gain.value, gain.low - self.shortfall, gain.high) for gain in gains]
        return Assessment(at_risk + self.shortfall, widened)

    @property
    def is_decided(self) -> bool:
        """One trunk cannot show what another seed would change."""
        return self.repeats > 1 and self.assessment.at_risk <= self.tolerance

    def expected_at_risk(self, repeats: int) -> float:
        """A forecast of the bound once this many repeats have run in all."""
        return self._assess(repeats / self.repeats).at_risk + self.shortfall
