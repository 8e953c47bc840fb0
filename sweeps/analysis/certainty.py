"""How far apart two rows are, given that both the scenes and the seeds could have been others.

The leader is called the winner only if its two-sided interval against every other row excludes zero. That
needs no correction for having picked the best of many (Hung and Fithian, "Rank verification for
exponential families", 2019).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_modules.settings import ImageScores
from sweeps.analysis.objective import objective_value, sign, source_weights
from sweeps.record.entries import Header

LEVEL = 0.95
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Gap:
    """How far a row is behind the leader. There is no interval where a source has a single scene."""

    behind: float
    low: float | None
    high: float | None
    covers_seeds: bool

    @property
    def is_clear(self) -> bool:
        return self.low is not None and self.low > 0


def gaps_to_first(header: Header, rows: Sequence[Mapping[int, ImageScores]]) -> list[Gap]:
    """For each row, given as scores by seed, its gap to the first."""
    from scipy.special import stdtrit

    seeds = sorted(set.intersection(*(set(row) for row in rows)))
    values = sign(header) * np.array([[objective_value(header, row[seed]) for seed in seeds] for row in rows])
    behind = sign(header) * np.array(
        [np.mean([objective_value(header, s) for s in row.values()]) for row in rows]
    )
    behind = behind[0] - behind
    scene_parts = _scene_variances(header, rows)
    if scene_parts is None:
        return [Gap(float(gap), None, None, False) for gap in behind]
    variance, freedom = scene_parts
    spread = variance**2 / freedom
    if covers_seeds := len(seeds) > 1 and len(rows) > 1:
        own = (values[0] - values).var(axis=1, ddof=1)
        residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
        seed_freedom = (len(rows) - 1) * (len(seeds) - 1)
        # A few seeds can agree by luck, so a pair is never taken to be steadier than the sweep as a whole.
        seed_variance = np.maximum(own, 2 * (residuals**2).sum() / seed_freedom) / len(seeds)
        variance, spread = variance + seed_variance, spread + seed_variance**2 / seed_freedom
    reach = stdtrit(_satterthwaite(variance, spread), (1 + LEVEL) / 2) * np.sqrt(variance)
    return [
        Gap(float(gap), float(gap - far), float(gap + far), covers_seeds)
        for gap, far in zip(behind, reach, strict=True)
    ]


def _scene_variances(
    header: Header, rows: Sequence[Mapping[int, ImageScores]]
) -> tuple[Floats, Floats] | None:
    """The cluster-robust variance of each row's difference from the first, and its degrees of freedom."""
    metric = header.objective.metric
    sources = [name for name, source in header.sources.items() if source.role == "train"]
    images = {
        name: np.array([np.mean([s[name][metric] for s in row.values()], 0) for row in rows])
        for name in sources
    }
    weights = [
        source_weights(header, {name: {metric: images[name][i]} for name in sources})
        for i in range(len(rows))
    ]
    used = [name for name in sources if any(name in weight for weight in weights)]
    scenes = {
        scene: i for i, scene in enumerate({scene for name in used for scene in header.sources[name].scenes})
    }
    together = np.zeros((len(rows), len(scenes)))
    apart, spread = np.zeros(len(rows)), np.zeros(len(rows))
    for name in used:
        count = len(set(header.sources[name].scenes))
        if count < 2:
            return None
        weight = np.array([[each.get(name, 0.0)] for each in weights])
        influence = weight * (images[name] - images[name].mean(1, keepdims=True)) / images[name].shape[1]
        by_scene = np.zeros_like(together)
        np.add.at(
            by_scene.T, [scenes[scene] for scene in header.sources[name].scenes], (influence[0] - influence).T
        )
        by_scene *= np.sqrt(count / (count - 1))
        together += by_scene
        apart += (by_scene**2).sum(1)
        spread += (by_scene**2).sum(1) ** 2 / (count - 1)
    return (together**2).sum(1), np.minimum(_satterthwaite(apart, spread), len(scenes) - 1)


def _satterthwaite(variance: Floats, spread: Floats) -> Floats:
    freedom: Floats = np.divide(variance**2, spread, out=np.ones_like(variance), where=spread > 0)
    return freedom
