"""Confidence intervals for the gap between two configurations, covering scene noise and seed noise.

Differences are paired by image and by seed, and the images of one scene form one cluster. The intervals are
corrected for the number of configurations. The truly best one is therefore shown as behind at most 5% of the
time, and a leader that was only lucky is called the winner less often than that.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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

ScoresBySeed = Mapping[int, ImageScores]


@dataclass(frozen=True)
class Gap:
    """How far a configuration is behind the leader. There is no interval if a source has only one scene."""

    behind: float
    low: float | None = None
    high: float | None = None
    covers_seeds: bool = False
    scene_error: float = 0
    """The standard error that comes from the scenes, which only more validation images would shrink."""
    seed_error: float = 0

    @property
    def is_clear(self) -> bool:
        return self.low is not None and self.low > 0


def gaps_to_first(header: Header, rows: Sequence[ScoresBySeed], contenders: int | None = None) -> list[Gap]:
    """The gap from the first of `rows` to each of them, on the seeds that the two share.

    `contenders` is the number of configurations to correct the intervals for, by default `len(rows)`.
    """
    groups = defaultdict(list)
    for index, row in enumerate(rows[1:], 1):
        groups[tuple(seed for seed in rows[0] if seed in row)].append(index)
    compared = [
        (members, _Differences(header, [_on(rows[index], seeds) for index in [0, *members]]))
        for seeds, members in groups.items()
    ]
    seed_freedom = sum(each.seed_freedom for _, each in compared)
    pooled = 2 * sum(each.seed_squares for _, each in compared) / max(1, seed_freedom)
    gaps = {0: Gap(0.0)}
    for members, each in compared:
        if each.scene_variance is None:
            gaps |= {index: Gap(behind) for index, behind in zip(members, each.behind.tolist(), strict=True)}
            continue
        # A few seeds can agree by luck, so a pair's seed variance is at least the sweep's pooled one.
        from_seeds = np.maximum(each.seed_variance, pooled) / each.seeds
        spread = each.scene_variance**2 / each.scene_freedom + from_seeds**2 / max(1, seed_freedom)
        freedom = _satterthwaite(each.scene_variance + from_seeds, spread)
        # Satterthwaite's intervals are too narrow with few scenes and seeds. Simulation chose this cap.
        freedom = np.minimum(freedom, np.maximum(each.scene_freedom, seed_freedom) + 0.5)
        # Both variances contain the interaction of seed and scene, so subtract it once.
        from_seeds = from_seeds - np.minimum(each.interaction, np.minimum(from_seeds, each.scene_variance))
        reach = _quantile(freedom, contenders or len(rows)) * np.sqrt(each.scene_variance + from_seeds)
        columns = np.column_stack([each.behind, reach, np.sqrt(each.scene_variance), np.sqrt(from_seeds)])
        for index, (behind, far, scene_error, seed_error) in zip(members, columns.tolist(), strict=True):
            gaps[index] = Gap(behind, behind - far, behind + far, seed_freedom > 0, scene_error, seed_error)
    return [gaps[index] for index in range(len(rows))]


def at_risk(gaps: Sequence[Gap]) -> float | None:
    """A 95% bound on how far the leader is behind the best of the rivals that have these gaps to it."""
    lows = [gap.low for gap in gaps if gap.low is not None and gap.covers_seeds]
    return max(0.0, -min(lows)) if lows and len(lows) == len(gaps) else None


def resolvable_margin(
    scenes: Mapping[str, int], weights: Mapping[str, float], seeds: int, rows: int
) -> float | None:
    """Estimate the smallest significant PSNR gap, from each source's scene count and objective weight."""
    used = [(scenes[name], weight) for name, weight in weights.items()]
    if any(count < 2 for count, _ in used):
        return None
    parts = [((weight * TYPICAL_SCENE_NOISE) ** 2 / count, count - 1) for count, weight in used]
    parts.append((TYPICAL_SEED_NOISE**2 / seeds, max(1, 2 * (seeds - 1))))
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / free for part, free in parts)
    return float(_quantile(np.array(freedom), rows) * np.sqrt(variance))


def _on(row: ScoresBySeed, seeds: Sequence[int]) -> list[ImageScores]:
    """A model that needs no training has the same scores on any seed, and may list only one."""
    return [row[seed] for seed in seeds] or [next(iter(row.values()))]


class _Differences:
    """The first configuration's scores minus each other's. All of them must have the same seeds."""

    def __init__(self, header: Header, rows: Sequence[Sequence[ImageScores]]) -> None:
        objective, scenes_of = header.objective, objective_scenes(header)
        fixed = source_weights(objective, scenes_of)
        sources = [name for name in scenes_of if fixed is None or name in fixed]
        # Each of these is rows x seeds x images.
        images = [
            sign(header) * np.array([[s[name][objective.metric] for s in row] for row in rows])
            for name in sources
        ]
        means = np.stack([scores.mean(2) for scores in images], axis=2)
        if fixed is None:
            weights = np.eye(len(sources))[means.argmin(2)]
        else:
            weights = np.broadcast_to([fixed[name] for name in sources], means.shape)
        values = (weights * means).sum(2)
        self.seeds = values.shape[1]
        self.behind: Floats = (values[0] - values[1:]).mean(1)
        self.seed_variance = (values[0] - values[1:]).var(1, ddof=min(1, self.seeds - 1))
        self.seed_freedom = (len(rows) - 1) * (self.seeds - 1)
        self.seed_squares = float(
            ((values - values.mean(0) - values.mean(1)[:, None] + values.mean()) ** 2).sum()
        )
        self.scene_variance: Floats | None = None
        scenes = [scenes_of[name] for name in sources]
        if all(len(set(each)) > 1 for each in scenes):
            influences = [
                weights[..., [i]] * (scores - means[..., [i]]) / scores.shape[2]
                for i, scores in enumerate(images)
            ]
            self._weigh_scenes([influence[0] - influence[1:] for influence in influences], scenes)

    def _weigh_scenes(self, influences: list[Floats], scenes: list[list[str]]) -> None:
        """The cluster-robust variance, with one cluster for a scene that several sources share."""
        places = {
            scene: place for place, scene in enumerate(dict.fromkeys(s for each in scenes for s in each))
        }
        together = np.zeros((*influences[0].shape[:2], len(places)))
        apart, spread = np.zeros(len(together)), np.zeros(len(together))
        for influence, names in zip(influences, scenes, strict=True):
            count = len(set(names))
            by_scene = np.zeros_like(together)
            np.add.at(
                by_scene.T, [places[name] for name in names], influence.T * np.sqrt(count / (count - 1))
            )
            together += by_scene
            variance = (by_scene.mean(1) ** 2).sum(1)
            apart, spread = apart + variance, spread + variance**2 / (count - 1)
        self.scene_variance = (together.mean(1) ** 2).sum(1)
        self.scene_freedom = np.minimum(_satterthwaite(apart, spread), len(places) - 1)
        self.interaction = together.var(1, ddof=min(1, self.seeds - 1)).sum(1) / self.seeds


def _satterthwaite(variance: Floats, spread: Floats) -> Floats:
    freedom: Floats = np.divide(variance**2, spread, out=np.ones_like(variance), where=spread > 0)
    return freedom


def _quantile(freedom: Floats, rows: int) -> Floats:
    from scipy.special import stdtrit  # Slow to import, and not needed for a single row.

    quantile: Floats = stdtrit(freedom, 1 - RISK / max(2, rows - 1))
    return quantile
