"""Confidence intervals for the gap between two configurations, covering scene noise and seed noise.

Differences are paired by image and by seed. The images of one scene form one cluster, however many seeds and
sources score them. docs/certainty.md explains the method and gives its measured error rates.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from lightning_modules.jobs.schema import ImageScores
from sweeps.analysis.objective import objective_scenes, sign, source_weights
from sweeps.config.simplex import Floats
from sweeps.record.entries import Header

RISK = 0.05
# Measured on SOTS outdoor, NH-HAZE and Dense-Haze with a small network: how much one scene, and one seed,
# moves the PSNR difference between two trials.
TYPICAL_SCENE_NOISE = 0.67
TYPICAL_SEED_NOISE = 0.25
MANY_ROWS = 9
"""From this many rows besides the leader, their spread is a second bound on the noise. Taking the tighter
of two bounds adds a little risk, and only the comparisons with many rows leave room for that."""

ScoresBySeed = Mapping[int, ImageScores]


@dataclass(frozen=True)
class Gap:
    """How far a configuration is behind the leader. There is no interval if a source has only one scene."""

    behind: float
    low: float | None = None
    high: float | None = None
    covers_seeds: bool = False
    scene_error: float = 0
    """The standard error that comes from the scenes, which only more validation scenes would shrink."""
    seed_error: float = 0
    seeds: int = 0
    """The number of seeds that the two share."""
    luck: float = 0
    """An estimate of the part of `behind` that is only there because the leader was picked for its score."""

    @property
    def is_clear(self) -> bool:
        return self.low is not None and self.low > 0


class Variance(NamedTuple):
    """An estimate of a variance, or an array of them, with the degrees of freedom."""

    value: Floats | float
    freedom: Floats | float


def gaps_to_first(
    header: Header,
    rows: Sequence[ScoresBySeed],
    contenders: int | None = None,
    headers: Mapping[int, Header] | None = None,
    looks: int = 1,
) -> list[Gap]:
    """The gap from the first of `rows` to each of them, on the seeds that the two share.

    Args:
        header: Gives the objective.
        rows: The configurations' scores. Each shares a seed with the first, and a seed has one set of images.
        contenders: How many configurations the first was picked from, by default `len(rows)`.
        headers: The header that lists each seed's scenes. A seed that is absent has those of `header`.
        looks: How many times the search could have stopped on seeing these intervals.
    """
    scenes = {seed: objective_scenes((headers or {}).get(seed, header)) for seed in set().union(*rows)}

    def differences(seeds: Sequence[int], members: Sequence[int]) -> _Differences:
        scores = [[rows[index][seed] for seed in seeds] for index in members]
        return _Differences(header, scores, [scenes[seed] for seed in seeds])

    @functools.cache
    def compared_with(first: int) -> list[tuple[list[int], _Differences]]:
        groups = defaultdict(list)
        for index, row in enumerate(rows):
            if index != first and (shared := tuple(seed for seed in rows[first] if seed in row)):
                groups[shared].append(index)
        return [(members, differences(seeds, [first, *members])) for seeds, members in groups.items()]

    most_repeated = max(range(len(rows)), key=lambda index: len(rows[index]))
    repeats = _pooled([each.across_seeds() for _, each in compared_with(most_repeated)])
    # The other rows differ on one seed by their noise and by their merit, so their spread bounds the noise.
    seed, spread = next(iter(rows[0])), _SeedNoise()
    others = [index for index in range(1, len(rows)) if seed in rows[index]]
    if len(others) >= MANY_ROWS and 0 < repeats.freedom < len(others) - 1:
        spread = differences([seed], others).across_rows()

    def corrected_for(count: int) -> list[Gap]:
        found = {0: Gap(0.0)}
        for members, each in compared_with(0):
            found |= zip(members, each.gaps(repeats, spread, tail_risk(count, looks)), strict=True)
        return [found[index] for index in range(len(rows))]

    # To beat every other row, the leader must pass all the tests at once, and that needs no correction
    # (Hung and Fithian, "Rank verification for exponential families", 2019).
    plain, contenders = corrected_for(2), contenders or len(rows)
    if contenders == len(rows) and all(gap.is_clear for gap in plain[1:]):
        return plain
    return _with_luck(corrected_for(contenders) if contenders > 3 else plain)


def at_risk(gaps: Sequence[Gap]) -> float | None:
    """A 95% bound on how far the leader is behind the best of the rivals that have these gaps to it."""
    lows = [gap.low for gap in gaps if gap.low is not None and gap.covers_seeds]
    return max([0.0, *(-low for low in lows)]) if len(lows) == len(gaps) else None


def tail_risk(rows: int, looks: int = 1) -> float:
    """The risk at each end of one interval. Any other row could have led the best one, at any look."""
    return RISK / max(2, rows - 1) / looks


def half_width(risk: float, *parts: Variance) -> Floats:
    """Half the width of an interval for a sum of independent errors, with `risk` at each end.

    Each part takes its own t quantile (Banerjee, 1961). Unlike Welch's interval, this one keeps its coverage
    with very few degrees of freedom.
    """
    from scipy.special import stdtrit  # Slow to import, and not needed for a single row.

    squares = sum(stdtrit(np.maximum(1, free), risk) ** 2 * value for value, free in parts)
    return cast(Floats, np.sqrt(squares))


def resolvable_margin(
    scenes: Mapping[str, int], weights: Mapping[str, float], seeds: int, rows: int
) -> float | None:
    """Estimate the smallest PSNR lead over the other finalists that would be called a win.

    Args:
        scenes: Each source's number of distinct validation scenes, over all the folds that will be used.
        weights: Each source's weight in the objective.
        seeds: The number of seeds that a finalist is trained on.
        rows: The number of configurations.
    """
    counts = np.array([scenes[name] for name in weights])
    if counts.min() < 2:
        return None
    parts = (np.array(list(weights.values())) * TYPICAL_SCENE_NOISE) ** 2 / counts
    from_scenes = Variance(parts.sum(), _satterthwaite(parts, counts - 1.0))
    from_seeds = Variance(TYPICAL_SEED_NOISE**2 / seeds, (min(rows, 3) - 1) * (seeds - 1))
    return float(half_width(tail_risk(2), from_scenes, from_seeds))


class _SeedNoise(NamedTuple):
    """The variance of a difference from one seed to the next."""

    variance: Floats | float = 0
    from_scenes: Floats | float = 0
    """The part of it that the variance over scenes also counts. Fresh scenes put all of theirs here."""
    freedom: int = 0


def _pooled(estimates: Sequence[_SeedNoise]) -> _SeedNoise:
    freedom = sum(each.freedom for each in estimates)
    variance = sum(each.variance * each.freedom for each in estimates) / max(1, freedom)
    from_scenes = sum(each.from_scenes * each.freedom for each in estimates) / max(1, freedom)
    return _SeedNoise(variance, from_scenes, freedom)


def _with_luck(gaps: list[Gap]) -> list[Gap]:
    """Shrink the gaps by the share of their spread that noise explains, as an empirical Bayes fit does."""
    if len(gaps) < 2:
        return gaps
    noise = np.mean([gap.scene_error**2 + gap.seed_error**2 for gap in gaps[1:]])
    spread = 2 * np.var([gap.behind for gap in gaps], ddof=1)
    share = float(noise / spread) if spread > noise else 1.0
    return [replace(gap, luck=share * gap.behind) for gap in gaps]


class _Differences:
    """The first configuration's scores minus each other's. All of them must have the same seeds."""

    def __init__(
        self,
        header: Header,
        rows: Sequence[Sequence[ImageScores]],
        scenes: Sequence[Mapping[str, list[str]]],
    ) -> None:
        """`rows` holds each configuration's scores on each seed, and `scenes` each seed's scenes."""
        objective = header.objective
        fixed = source_weights(objective, scenes[0])
        sources = [name for name in scenes[0] if fixed is None or name in fixed]
        self.seeds = len(scenes)
        # By source and seed, an array of rows x images. Folds may differ in their numbers of images.
        images = [
            [
                sign(header) * np.array([row[seed][name][objective.metric] for row in rows])
                for seed in range(self.seeds)
            ]
            for name in sources
        ]
        means = np.array([[scores.mean(1) for scores in each] for each in images]).T
        if fixed is None:
            weights = np.eye(len(sources))[means.argmin(2)]
        else:
            weights = np.broadcast_to([fixed[name] for name in sources], means.shape)
        self.values: Floats = (weights * means).sum(2)
        """The objective, as rows x seeds."""
        names = [[each[name] for each in scenes] for name in sources]
        self.has_scenes = all(len(set(each)) > 1 for source in names for each in source)
        every = dict.fromkeys(scene for source in names for each in source for scene in each)
        places = {scene: place for place, scene in enumerate(every)}
        # How far each scene moves a row's objective, as sources x rows x seeds x scenes.
        self.influence = np.zeros((len(sources), len(rows), self.seeds, len(places)))
        for source, seed in np.ndindex(len(sources), self.seeds) if self.has_scenes else ():
            scores, count = images[source][seed].T, len(set(names[source][seed]))
            moved = weights[:, seed, source] * (scores - scores.mean(0)) / len(scores)
            where = [places[scene] for scene in names[source][seed]]
            np.add.at(self.influence[source, :, seed].T, where, moved * np.sqrt(count / (count - 1)))
        # Each fold spends one degree of freedom on its own mean.
        self.source_freedom = np.array(
            [max(1, len(set().union(*each)) - len(set(map(frozenset, each)))) for each in names], float
        )

    def across_seeds(self) -> _SeedNoise:
        """The noise of a typical pair of these rows, from how their differences vary between the seeds."""
        if self.seeds < 2:
            return _SeedNoise()
        rows, influence = len(self.values), self.influence.sum(0)

        def interaction(cells: Floats) -> float:
            return float(2 * (cells - cells.mean(0)).var(1, ddof=1).sum() / (rows - 1))

        return _SeedNoise(interaction(self.values), interaction(influence), (rows - 1) * (self.seeds - 1))

    def across_rows(self) -> _SeedNoise:
        """The noise of a typical pair on the first seed, if all these rows were equally good."""
        from_scenes = self.influence.sum(0)[:, 0].var(0, ddof=1).sum()
        return _SeedNoise(2 * self.values[:, 0].var(ddof=1), 2 * from_scenes, len(self.values) - 1)

    def gaps(self, repeats: _SeedNoise, spread: _SeedNoise, risk: float) -> list[Gap]:
        """The gaps, given the sweep's noise as its repeated rows show it and as its spread bounds it."""
        by_seed = self.values[0] - self.values[1:]
        behind = by_seed.mean(1)
        if not self.has_scenes:
            return [Gap(each, seeds=self.seeds) for each in behind.tolist()]
        by_source = self.influence[:, :1] - self.influence[:, 1:]
        together = by_source.sum(0)
        freedom = _satterthwaite((by_source.mean(2) ** 2).sum(2).T, self.source_freedom)
        scenes = Variance((together.mean(1) ** 2).sum(1), np.minimum(freedom, together.shape[2] - 1))
        # A few seeds can agree by luck, so a pair is taken to be at least as noisy as the sweep's others.
        estimates = [repeats]
        if self.seeds > 1:
            estimates.append(_SeedNoise(by_seed.var(1, ddof=1), together.var(1, ddof=1).sum(1)))

        def widest(noises: Sequence[_SeedNoise], freedom: int) -> Floats:
            widths = [half_width(risk, scenes)]
            for noise in noises:
                # Count once the scene noise that the variance between seeds already holds.
                rest = Variance(np.maximum(0, scenes.value - noise.from_scenes / self.seeds), scenes.freedom)
                widths.append(half_width(risk, rest, Variance(noise.variance / self.seeds, freedom)))
            width: Floats = np.max(widths, axis=0)
            return width

        reach = widest(estimates, repeats.freedom)
        if spread.freedom:
            reach = np.minimum(reach, widest([*estimates, spread], spread.freedom))
        from_seeds = np.zeros_like(behind)
        for noise in estimates:
            from_seeds = np.maximum(from_seeds, (noise.variance - noise.from_scenes) / self.seeds)
        columns = np.column_stack([behind, reach, np.sqrt(scenes.value), np.sqrt(from_seeds)])
        return [
            Gap(each, each - far, each + far, repeats.freedom > 0, scene_error, seed_error, self.seeds)
            for each, far, scene_error, seed_error in columns.tolist()
        ]


def _satterthwaite(variances: Floats, freedom: Floats) -> Floats:
    """The degrees of freedom of the sum of `variances` over their last axis."""
    total, spread = np.asarray(variances.sum(-1)), (variances**2 / freedom).sum(-1)
    pooled: Floats = np.divide(total**2, spread, out=np.ones_like(total), where=spread > 0)
    return pooled
