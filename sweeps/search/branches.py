"""Branches: one trunk trains on equal weights at a constant learning rate, and each branch finishes it."""

import functools

import numpy as np

from data_shards.errors import InputError
from lightning_modules.jobs.schema import Options
from sweeps.analysis.response import landmarks
from sweeps.config.configuration import Configuration
from sweeps.config.simplex import Floats, MixtureRegion
from sweeps.config.space import Space


def only_simplex(space: Space) -> tuple[str, MixtureRegion]:
    if len(space.regions) != 1:
        raise InputError(
            "the mixture search needs one simplex. Put `mixture: simplex` in `space`.", ("search", "method")
        )
    [found] = space.regions.items()
    return found


@functools.lru_cache(maxsize=8)
def middle(region: MixtureRegion) -> str:
    """Equal weights, or the nearest mixture that the bounds allow."""
    return region.whole_ratio(region.nearest(np.ones(len(region.sources))), tolerance=0.005)


def design(region: MixtureRegion) -> list[str]:
    """The distinct mixtures to branch on: equal, single-source and leave-one-out, moved within bounds."""
    return list(dict.fromkeys([middle(region), *_within(region, landmarks(len(region.sources))[1:])]))


def single_sources(region: MixtureRegion) -> list[str]:
    """For each source, the mixture in the design that gives it as much as the bounds allow."""
    return _within(region, np.eye(len(region.sources)))


def _within(region: MixtureRegion, mixtures: Floats) -> list[str]:
    return [region.whole_ratio(region.spread(weights), tolerance=0.005) for weights in mixtures]


def branch(space: Space, point: Options) -> Configuration:
    path, region = only_simplex(space)
    whole, trunk = space.configuration(point), space.configuration({**point, path: middle(region)}).settings
    if not trunk.stages:
        raise InputError(
            "a model that needs no training has no mixture to search. Remove it.", ("space", path)
        )
    last = trunk.stages[-1]
    if last.steps < 4 or last.warmup > last.steps // 2:
        raise InputError(
            "there are too few steps after the warm-up to branch. Add steps.", ("trial", "steps")
        )
    # Under a cosine schedule, the last quarter's learning rate is too low for a mixture to have an effect.
    decaying = {"schedule": "final_quarter"}
    stages = [*trunk.stages[:-1], last.model_copy(update=decaying)]
    settings = trunk.model_copy(
        update={"stages": stages, "branch": whole.settings.stages[-1].model_copy(update=decaying)}
    )
    return whole.model_copy(update={"origin": "branch", "settings": settings})


def check_branches(space: Space, point: Options) -> None:
    path, region = only_simplex(space)
    if len(design(region)) < 2:
        raise InputError("these bounds leave only one mixture to branch on. Widen them.", ("space", path))
    first, second = (branch(space, {**point, path: ratio}).settings.key for ratio in design(region)[:2])
    if first == second:
        raise InputError(
            "a row or the last stage sets its own mixture, so there is nothing to branch on. "
            "Remove that, or use `method: tpe`.",
            ("space", path),
        )
