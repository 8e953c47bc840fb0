"""Finding the best allowed mixture under any function of the mixture."""

import itertools
from collections.abc import Callable

import numpy as np

from sweeps.config.simplex import Floats, MixtureRegion

MAX_MOVES = 100
"""Of each size, in `best_mixture`."""
MAX_SOURCES_FOR_ALL_MOVES = 20


def best_mixture(value: Callable[[Floats], Floats], region: MixtureRegion) -> Floats:
    """The allowed mixture of highest value, by moving ever smaller shares from one source to another."""
    count = len(region.sources)
    draws = np.random.default_rng(0).dirichlet(np.full(count, 0.7), 200)
    starts = np.array([region.spread(weights) for weights in [*np.eye(count), *draws]])
    best: Floats = starts[value(starts).argmax()]
    for size in 0.5 ** np.arange(2, 11):
        # Rounding errors in a flat fit can pass for gains without end, so the moves are counted.
        for _ in range(MAX_MOVES):
            nearby = np.vstack([best, best + size * _moves(value, region, best, size)])
            nearby = nearby[region.allows(nearby)]
            values = value(nearby)
            if not values.max() > values[0] + 1e-12:
                break
            best = nearby[values.argmax()]
    return best.clip(0)


def _moves(value: Callable[[Floats], Floats], region: MixtureRegion, start: Floats, size: float) -> Floats:
    """From each source to each other or, among many, from the least useful few to the most useful few."""
    alone = np.eye(len(start))
    if len(start) <= MAX_SOURCES_FOR_ALL_MOVES:
        return np.array([to - away for to, away in itertools.permutations(alone, 2)])
    order = np.argsort(-value(start + size * alone))
    takers = order[(start + size <= region.high)[order]][:8]
    givers = order[(start - size >= region.low)[order]][-8:]
    return (alone[takers, None] - alone[givers]).reshape(-1, len(start))
