"""Branches: one trunk trains on equal weights at a constant learning rate, and each branch finishes it."""

import functools

import numpy as np

from data_shards.errors import InputError
from lightning_modules.jobs.own_code import OWN_RECIPE
from lightning_modules.jobs.schema import Options, StageSettings
from sweeps.analysis.peers import DESIGN
from sweeps.config.configuration import Configuration
from sweeps.config.simplex import MixtureRegion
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
    """The mixtures to branch on: equal weights, each source alone, and each left out (3:1 and 1:3 for two).

    Each is moved within the bounds, and those that then coincide are listed once.
    """
    alone = np.eye(len(region.sources))
    weights = np.vstack([alone, 1 - alone if len(alone) > 2 else 1 + 2 * alone])
    moved = (region.whole_ratio(region.spread(each), tolerance=0.005) for each in weights)
    return list(dict.fromkeys([middle(region), *moved]))


def can_branch(configuration: Configuration) -> bool:
    """A branch needs a schedule of ours, and a user's own schedule is never replaced."""
    return all(last.can_branch and last.part != OWN_RECIPE for last in configuration.settings.stages[-1:])


def design_run(space: Space, point: Options, like: StageSettings | None = None) -> Configuration:
    """What the search trains to score the mixture of this point: a branch if it can, or else a full run."""
    if can_branch(whole := space.configuration(point)):
        return branch(space, point, like)
    return whole.model_copy(update={"origin": "mixture", "reasons": [DESIGN]})


def branch(space: Space, point: Options, like: StageSettings | None = None) -> Configuration:
    """The branch for this point. It takes a sixth of the steps, or as many as the branch `like` does."""
    path, region = only_simplex(space)
    whole, trunk = space.configuration(point), space.configuration({**point, path: middle(region)}).settings
    if not trunk.stages:
        raise InputError(
            "a model that needs no training has no mixture to search. Remove it.", ("space", path)
        )
    last = trunk.stages[-1]
    if last.steps < 2 or last.warmup > last.steps // 2:
        raise InputError(
            "there are too few steps after the warm-up to branch. Add steps.", ("trial", "steps")
        )
    # Under a cosine schedule, the last steps' learning rate is too low for a mixture to have an effect.
    decaying = {"schedule": like.schedule if like else "final_sixth"}
    stages = [*trunk.stages[:-1], last.model_copy(update=decaying)]
    settings = trunk.model_copy(
        update={"stages": stages, "branch": whole.settings.stages[-1].model_copy(update=decaying)}
    )
    return whole.model_copy(update={"origin": "branch", "settings": settings})


def check_branches(space: Space, point: Options) -> None:
    path, region = only_simplex(space)
    if len(design(region)) < 2:
        raise InputError("these bounds leave only one mixture to try. Widen them.", ("space", path))
    first, second = (design_run(space, {**point, path: ratio}).settings.key for ratio in design(region)[:2])
    if first == second:
        raise InputError(
            "a row or the last stage sets its own mixture, so there is nothing to compare. "
            "Remove that, or use `method: tpe`.",
            ("space", path),
        )
