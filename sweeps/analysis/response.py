"""A fitted model of each source's score as a function of the mixture, and the search for its optimum."""

import itertools
from collections.abc import Callable

import numpy as np

from sweeps.analysis.objective import sign, source_weights
from sweeps.config.configuration import Settings
from sweeps.config.model import Objective
from sweeps.config.simplex import Floats, MixtureRegion
from sweeps.record.entries import Header

# A source's share has diminishing returns, so the fit uses log(share + KNEE).
KNEE = 0.1
LENGTH = 2.0
# The ratio of noise variance to signal variance: a seed moves a score by 0.2 dB, and the mixture by up to 10.
RIDGE = 4e-4
FULL_RUN_WEIGHT = 2.0
MAX_MOVES_PER_SIZE = 100
MAX_SOURCES_FOR_ALL_MOVES = 20


def shares_of(settings: Settings, sources: list[str]) -> Floats:
    """The mixture that a configuration's training ends on."""
    mixture = (settings.branch or settings.stages[-1]).mixture
    return np.array([mixture[max(mixture)].get(name, 0.0) for name in sources])


def landmarks(count: int) -> Floats:
    """Equal weights, each source alone, and the leave-one-out mixtures (3:1 and 1:3 for two sources)."""
    alone = np.eye(count)
    return np.vstack([np.ones(count), alone, 1 - alone if count > 2 else 1 + 2 * alone])


class Response:
    """The mean of a Matérn-5/2 Gaussian process on log(w + 0.1), for each column of scores.

    The landmarks are its inducing points, so its cost is linear in the number of results. Branches and full
    trials share one curve, with an offset between them.
    """

    def __init__(self, mixtures: Floats, scores: Floats, is_full: Floats | None = None) -> None:
        full = np.zeros(len(mixtures)) if is_full is None else np.asarray(is_full, float)
        weights = 1 + (FULL_RUN_WEIGHT - 1) * full
        self._landmarks = landmarks(mixtures.shape[1])
        self._landmarks /= self._landmarks.sum(1, keepdims=True)
        jitter = 1e-6 * np.eye(len(self._landmarks) + 1)
        prior = np.pad(_matern(self._landmarks, self._landmarks), (0, 1)) + jitter
        features = self._features(mixtures, full)
        self._level = full.max()
        self._centre = np.average(features, axis=0, weights=weights)
        self._mean = np.average(scores, axis=0, weights=weights)
        weighted = (features - self._centre) * weights[:, None]
        normal = weighted.T @ (features - self._centre) + RIDGE * prior
        self._slopes = np.linalg.solve(normal, weighted.T @ (scores - self._mean))

    def predict(self, mixtures: Floats) -> Floats:
        features = self._features(mixtures, np.full(len(mixtures), self._level))
        predicted: Floats = self._mean + (features - self._centre) @ self._slopes
        return predicted

    def _features(self, mixtures: Floats, full: Floats) -> Floats:
        return np.column_stack([_matern(mixtures, self._landmarks), full])


def _matern(rows: Floats, columns: Floats) -> Floats:
    first, second = (np.log(each + KNEE) / np.log(1 + 1 / KNEE) / LENGTH for each in (rows, columns))
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    distance = np.sqrt(5 * squares.clip(0))
    kernel: Floats = (1 + distance + distance**2 / 3) * np.exp(-distance)
    return kernel


def merit(header: Header, objective: Objective, sources: list[str], scores: Floats) -> Floats:
    """The objective for rows of per-source scores, signed so that higher is better."""
    signed = sign(header) * scores
    if (weights := source_weights(objective, sources)) is None:
        return np.asarray(signed.min(axis=-1))
    # A detection objective's `sources` all hold the same score, so equal weights leave it unchanged.
    return np.asarray(signed @ [weights.get(name, 0) for name in sources])


def best_mixture(value: Callable[[Floats], Floats], region: MixtureRegion) -> Floats:
    """Maximise `value` over the allowed mixtures, by moving ever smaller shares between sources."""
    count = len(region.sources)
    draws = np.random.default_rng(0).dirichlet(np.full(count, 0.7), 200)
    starts = np.array([region.spread(weights) for weights in [*np.eye(count), *draws]])
    best: Floats = starts[value(starts).argmax()]
    for size in 0.5 ** np.arange(2, 11):
        # Rounding errors in a flat fit can look like endless gains, so the moves are limited.
        for _ in range(MAX_MOVES_PER_SIZE):
            nearby = np.vstack([best, best + size * _moves(value, region, best, size)])
            nearby = nearby[region.allows(nearby)]
            values = value(nearby)
            if not values.max() > values[0] + 1e-12:
                break
            best = nearby[values.argmax()]
    return best.clip(0)


def _moves(value: Callable[[Floats], Floats], region: MixtureRegion, start: Floats, size: float) -> Floats:
    """Moves between every pair of sources or, with many, from the least useful few to the most useful."""
    alone = np.eye(len(start))
    if len(start) <= MAX_SOURCES_FOR_ALL_MOVES:
        return np.array([to - away for to, away in itertools.permutations(alone, 2)])
    order = np.argsort(-value(start + size * alone))
    takers = order[(start + size <= region.high)[order]][:8]
    givers = order[(start - size >= region.low)[order]][-8:]
    return (alone[takers, None] - alone[givers]).reshape(-1, len(start))


def shares_as_good(
    value: Callable[[Floats], Floats],
    region: MixtureRegion,
    chosen: Floats,
    noise: float,
    beaten: Floats | None = None,
) -> Floats:
    """The chosen mixture and a sample of those predicted to be within `noise` of it.

    All are predicted to score above the mixtures in `beaten`, which trials have shown to be worse.
    """
    random = np.random.default_rng(0)
    away = random.dirichlet(np.full(len(chosen), 0.5), 4000) - chosen
    sample = chosen + random.uniform(0, 1, (len(away), 1)) * away
    sample = np.vstack([chosen, sample[region.allows(sample)]])
    values = value(sample)
    floor = max([values[0] - noise, *(value(beaten) if beaten is not None and len(beaten) else [])])
    return np.vstack([chosen, sample[values > floor]])
