"""Trains what benchmarks.mixtures replays its searches on: a pool of mixtures, and the branches."""

import dataclasses
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import write_sweep
from data_shards.common.progress import silent
from sweeps.analysis.response import shares_of
from sweeps.config.simplex import MixtureRegion
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from sweeps.scheduling.driver import carry_out, in_this_process
from sweeps.search.branches import branch, design
from sweeps.search.grid import ListedSearch

SEEDS = 4
POOL = 28
REAL = {"sots": "SOTS/outdoor", "nh_haze": "NH-HAZE", "dense_haze": "Dense_Haze_NTIRE19"}
SYNTHETIC = {
    "light": ("SOTS/outdoor/gt", {"density": "light"}),
    "patchy": ("Dense_Haze_NTIRE19/GT", {"density": "medium", "pattern": "patchy"}),
    "dense": ("SOTS/outdoor/gt", {"density": "dense"}),
}
TRIAL = {"crop": 32, "batch": 6, "lr": 3e-3}
NETWORKS = {"antn": {"name": "antn", "width": 8, "repeats": 1, "grid": "1x1"}, "aod_net": {"name": "aod_net"}}


class Table(NamedTuple):
    pool: np.ndarray
    """Mixtures x sources."""
    scores: np.ndarray
    """Seeds x mixtures x (a quarter, half and all of the steps) x sources."""
    design: np.ndarray
    branches: np.ndarray
    """Seeds x branches x sources."""


def pool_of(count: int) -> list[str]:
    """Every mixture in sixths for three sources. For more, equal weights and random mixtures."""
    if count == 3:
        return [f"{a}:{b}:{6 - a - b}" for a, b in itertools.product(range(7), repeat=2) if a + b <= 6]
    region = MixtureRegion(list(map(str, range(count))))
    draws = np.random.default_rng(0).dirichlet(np.ones(count), POOL - 1)
    return [region.whole_ratio(shares) for shares in [np.full(count, 1 / count), *draws]]


def train_table(data: Path, out: Path, network: str, count: int, steps: int, schedule: str) -> Table:
    sources = {name: {"path": str(data / folder), "val": 10} for name, folder in REAL.items()}
    for name, (folder, haze) in list(SYNTHETIC.items())[: count - len(REAL)]:
        sources[name] = {"path": str(data / folder), "val": 10, "test": 0, "haze": haze}
    sweep = {
        "sources": sources,
        "trial": {"model": NETWORKS[network], **TRIAL, "steps": steps, "schedule": schedule},
        "space": {"mixture": "simplex"},
        "search": {"method": "mixture", "seeds": SEEDS, "confirm": 0},
        "resize": 96,
        "validate_every": steps // 4,
    }
    name = f"{network}-{count}-{steps}-{schedule}"
    out.mkdir(parents=True, exist_ok=True)
    plan = make_plan(SweepFile(write_sweep(out / f"{name}.yaml", sweep)), out / name, silent)
    full = [plan.search.space.configuration({"mixture": ratio}) for ratio in pool_of(count)]
    branches = [
        branch(plan.search.space, {"mixture": ratio})
        for ratio in design(plan.search.space.regions["mixture"])
    ]
    plan = dataclasses.replace(
        plan, search=ListedSearch(plan.search.space, plan.search.budget, full + branches)
    )
    record = carry_out(plan, in_this_process, silent)

    def score(configuration, seed, step):
        job = configuration.settings.jobs(seed)[-1].id
        if step < steps:
            return [record.curves[job][step].means[source]["psnr"] for source in sources]
        return [np.mean(record.outcomes[job].scores[source]["psnr"]) for source in sources]

    rungs = (steps // 4, steps // 2, steps)
    return Table(
        pool=np.array([shares_of(each.settings, list(sources)) for each in full]),
        scores=np.array(
            [[[score(each, seed, step) for step in rungs] for each in full] for seed in plan.search.seeds]
        ),
        design=np.array([shares_of(each.settings, list(sources)) for each in branches]),
        branches=np.array([[score(each, seed, steps) for each in branches] for seed in plan.search.seeds]),
    )
