"""From scored runs to the best mixture, its gain over others, and the most that choosing it can cost.

The uncertainty has four parts: which scenes were scored, which seeds were trained, the shape of the
response between the mixtures that were tried, and the difference between a branch and a full run.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sweeps.analysis.optimum import best_mixture
from sweeps.analysis.response import KERNELS, Response
from sweeps.analysis.starving import SourceResponse
from sweeps.config.simplex import Floats, MixtureRegion

RISK = 0.05
DRAWS = 1000
CANDIDATES = 100
"""Of each kind: spread over all that is allowed, and near the chosen mixture."""
SEED_NOISES = 2.0 ** np.arange(-4, 3)
"""How far a seed may move a difference between two mixtures, in units of how far one scene does."""
# How a full run's response differs from its branches'. The first two are the spread of the logarithm of its
# size, for all sources together and for each alone. The last is any change of shape, as a share of its size.
COMMON_SPREAD, SOURCE_SPREAD, RESHAPING = 0.25, 0.25, 0.15
UNSEEN_RESHAPING = 0.2
"""A further change of shape, as a share of the spread of a source's images. Full runs may differ where
branches hardly do. Without this, the bound held only two times in three on dncnn_vi."""
NOISE_MARGIN = 1.4
"""Real scenes and seeds have heavier tails than the fit assumes. Without this, the bound held only four
times in five in benchmarks/mixtures.py, on aod_net and antn."""


class ScoredRun(NamedTuple):
    shares: Floats
    repeat: Hashable
    """Runs are compared only within a repeat. They then share their seed, scenes and schedule."""
    is_branch: bool
    scores: Mapping[str, Floats]
    """For each source, one score per image, signed so that higher is better."""
    scenes: Mapping[str, Sequence[str]]


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Assessment(NamedTuple):
    at_risk: float
    """A 95% bound on how far the mixture is behind the best allowed one."""
    gains: list[Interval]
    """Over each baseline, with 95% intervals."""


def assess(draws: Floats, baselines: int) -> Assessment:
    """`draws` are responses at the chosen mixture, then at the baselines, and then at the `candidates`."""
    gains = draws[:, :1] - draws[:, 1 : 1 + baselines]
    intervals = np.vstack([np.median(gains, axis=0), np.quantile(gains, [RISK / 2, 1 - RISK / 2], axis=0)])
    at_risk = float(np.quantile(draws.max(1) - draws[:, 0], 1 - RISK))
    return Assessment(at_risk, [Interval(*each) for each in intervals.T.tolist()])


def candidates(region: MixtureRegion, chosen: Floats, count: int = CANDIDATES) -> Floats:
    """Allowed mixtures that stand for all of them. Half lie on the way to `chosen`, where most rivals are."""
    random, sources = np.random.default_rng(0), len(region.sources)
    weights = [*np.eye(sources), *random.dirichlet(np.full(sources, 0.7), count)]
    spread = np.array([region.spread(each) for each in weights])
    return np.vstack([spread, chosen + random.uniform(0.1, 0.6, (len(spread), 1)) * (spread - chosen)])


class MixtureEstimate:
    """What `runs` say about the objective: a weighted mean or, without `weights`, the worst source."""

    def __init__(
        self, runs: Sequence[ScoredRun], weights: Mapping[str, float] | None, region: MixtureRegion
    ) -> None:
        self.runs, self.region, self._weights = runs, region, weights
        self._mixtures = np.array([run.shares for run in runs])
        self._is_branched = any(run.is_branch for run in runs)
        self.trunk = region.nearest(np.ones(len(region.sources)))
        """Equal weights, moved within the bounds."""
        self.by_source = {source: self._source_response(source) for source in runs[0].scores}
        # A fit to the weighted sum knows how the sources' noise goes together.
        self._whole = self._fit(weights) if weights else None

    @cached_property
    def best(self) -> Floats:
        return best_mixture(self.predict, self.region)

    @property
    def run_noise(self) -> float:
        """How far one run's objective typically lies from what the other runs predict for it."""
        return max(fit.cross_validated_error for fit in self._objective_fits)

    @property
    def _objective_fits(self) -> list[Response]:
        """The objective is the least of these."""
        return [self._whole] if self._whole else [each.of_branches for each in self.by_source.values()]

    def objective(self, run: ScoredRun) -> float:
        means = {source: float(scores.mean()) for source, scores in run.scores.items()}
        return (
            sum(w * means[name] for name, w in self._weights.items())
            if self._weights
            else min(means.values())
        )

    def predict(self, mixtures: Floats) -> Floats:
        """The objective that a run from scratch on each of these mixtures is expected to score."""
        if self._whole and self._weights:
            losses = [w * self.by_source[name].loss(mixtures) for name, w in self._weights.items()]
            return np.asarray(self._whole.predict(mixtures) - np.sum(losses, axis=0))
        return np.asarray(np.min([each.predict(mixtures) for each in self.by_source.values()], axis=0))

    def predict_branches(self, mixtures: Floats) -> Floats:
        """The same for a branch."""
        return np.asarray(np.min([fit.predict(mixtures) for fit in self._objective_fits], axis=0))

    def assessor(self, chosen: Floats, baselines: Sequence[Floats] = ()) -> Callable[[float], Assessment]:
        """A function that says what a full run on `chosen` can expect, on scenes and seeds not yet tried.

        Call it with 1 for the present data. A larger number forecasts that many times the repeats.
        """
        points = np.vstack([chosen, *baselines, candidates(self.region, chosen)])
        random = np.random.default_rng(0)
        changes = self._changes_in_full_runs(points, random)
        parts = [(each.of_branches, changes[name]) for name, each in self.by_source.items()]
        if self._whole and self._weights:
            parts = [(self._whole, np.sum([w * changes[name] for name, w in self._weights.items()], axis=0))]
        # More repeats shrink the noise, but not the difference between a branch and a full run.
        fixed = np.array([fit.predict(points) + change for fit, change in parts])
        noise = np.array([fit.sample(points, DRAWS, random) - fit.predict(points) for fit, _ in parts])
        return lambda data: assess((fixed + NOISE_MARGIN * noise / np.sqrt(data)).min(0), len(baselines))

    def _changes_in_full_runs(self, points: Floats, random: np.random.Generator) -> dict[str, Floats]:
        """Draws of what training from scratch would add to each source's response."""
        if not self._is_branched:
            return dict.fromkeys(self.by_source, np.zeros((1, len(points))))
        common = COMMON_SPREAD * random.standard_normal((DRAWS, 1))
        shapes = np.linalg.cholesky(KERNELS[0](points, points) + 1e-9 * np.eye(len(points)))
        changes = {}
        for source, response in self.by_source.items():
            # On the trunk's own mixture, a branch is a full run.
            effect = response.of_branches.predict(points) - response.of_branches.predict(self.trunk[None])
            stretch = np.exp(common + SOURCE_SPREAD * random.standard_normal((DRAWS, 1)))
            reshaping = random.standard_normal((DRAWS, len(points))) @ shapes.T
            reshaping -= reshaping[:, :1]
            size = RESHAPING * np.ptp(effect) + UNSEEN_RESHAPING * self._spread(source)
            changes[source] = (stretch - 1) * effect + size * reshaping
            changes[source] -= response.sample_losses(points, DRAWS, random)
        return changes

    def _source_response(self, source: str) -> SourceResponse:
        fit, sources = self._fit({source: 1}), self.region.sources
        if not (self._is_branched and source in sources and self.trunk[sources.index(source)] > 0):
            return SourceResponse(fit)
        index = sources.index(source)
        return SourceResponse(fit, index, float(self.trunk[index]), self._spread(source))

    def _spread(self, source: str) -> float:
        """The deviation of a source's images. It sizes what branches cannot show, in any metric's units."""
        return float(np.mean([run.scores[source].std() for run in self.runs]))

    def _fit(self, weights: Mapping[str, float]) -> Response:
        scores = np.array(
            [sum(w * run.scores[name].mean() for name, w in weights.items()) for run in self.runs]
        )
        repeats = [run.repeat for run in self.runs]
        together = np.array([[one == other for other in repeats] for one in repeats])
        influences = self._scene_influences(weights)
        # How hard a scene is for all the runs of a repeat cancels in their differences.
        influences -= together @ influences / together.sum(1, keepdims=True)
        shared = self._shared_by_seeds(influences)
        from_scenes = shared @ shared.T + together * ((influences - shared) @ (influences - shared).T)
        centred = scores - together @ scores / together.sum(1)
        scenes = int(influences.any(0).sum())
        one_scene = np.sqrt(np.diag(from_scenes).mean() * np.count_nonzero(influences, axis=1).mean())
        unit = max(one_scene, 0.1 * centred.std(), 1e-9)
        # A seed moves near mixtures alike, through the trunk that they share, and also each run on its own.
        similarity = KERNELS[0](self._mixtures, self._mixtures)
        spread = (np.diag(similarity) - (together * similarity).sum(1) / together.sum(1)).mean()
        from_seed = (together * similarity / max(spread, 1e-9) + np.eye(len(scores))) / 2
        noises = [from_scenes + (size * unit) ** 2 * from_seed for size in SEED_NOISES]
        return Response(self._mixtures, scores, repeats, noises, freedom=max(2, scenes - len(weights)))

    def _shared_by_seeds(self, influences: Floats) -> Floats:
        """The part of a scene's influence on a mixture that is common to the seeds that were scored on it.

        A seed on which mixtures differ more also has scenes that differ more. If all of it were common, the
        fit would extrapolate to a seed whose scenes all agree, and could reverse a gain that both seeds show.
        """
        kinds = [(run.is_branch, run.shares.tobytes()) for run in self.runs]
        alike = np.array([[one == other for other in kinds] for one in kinds], float)
        is_scored = influences != 0
        return np.asarray(is_scored * (alike @ influences) / (alike @ is_scored).clip(1))

    def _scene_influences(self, weights: Mapping[str, float]) -> Floats:
        """Runs x scenes: how far each scene pulls each run's score. Each scene has one column."""
        places: dict[str, int] = {}
        for run in self.runs:
            for scene in (scene for name in weights for scene in run.scenes[name]):
                places.setdefault(scene, len(places))
        influences = np.zeros((len(self.runs), len(places)))
        for row, run in zip(influences, self.runs, strict=True):
            for name, weight in weights.items():
                scores, count = run.scores[name], len(set(run.scenes[name]))
                pulls = weight * (scores - scores.mean()) / len(scores) * np.sqrt(count / max(1, count - 1))
                np.add.at(row, [places[scene] for scene in run.scenes[name]], pulls)
        return influences
