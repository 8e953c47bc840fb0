"""Trains the tables that benchmarks.mixtures replays. It can be stopped, and continues where it was.

python -m benchmarks.mixture_tables --data FOLDER --network antn --sources 3

Each of three outer splits reserves 15 scenes of every source for judging. No search sees them, and no
run trains on them. The other scenes are dealt into folds of ten. A table holds, for each outer split:

- a pool of 28 mixtures, trained from scratch with the default schedule on four seeds, without fold 0;
- the product's trunk and branches on those four seeds, and on one more seed for each of folds 1 to 3.

Every run is scored on its fold, and the pool is also scored on the judging scenes.
The scores are kept in benchmarks/tables/. Delete a table there to train it again.
"""

import argparse
import itertools
import json
import shutil
from pathlib import Path

import numpy as np

from benchmarks.measuring import write_sweep
from data_shards.common.progress import silent
from data_shards.ingest.sharding import write_shards
from lightning_modules.training.job import run_job
from sweeps.config.simplex import MixtureRegion
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from sweeps.search.branches import branch, design

TABLES = Path(__file__).with_name("tables")
OUTER_SPLITS = 3
JUDGING_SCENES = 15
FOLD_SCENES = 10
POOL = 28
POOL_SEEDS = 4
FURTHER_FOLDS = 3
TRIAL = {"crop": 32, "batch": 6, "lr": 3e-3, "steps": 300}
RESIZE = 96
NETWORKS = {
    "aod_net": {"name": "aod_net"},
    "antn": {"name": "antn", "width": 8, "repeats": 1, "grid": "1x1"},
    # Held back until the method was final.
    "dncnn_vi": {"name": "dncnn_vi", "depth": 5, "width": 8},
}
REAL = {"sots": "SOTS/outdoor", "nh_haze": "NH-HAZE", "dense_haze": "Dense_Haze_NTIRE19"}
SYNTHETIC = {
    "light": ("sots", "gt", {"density": "light"}),
    "patchy": ("dense_haze", "GT", {"density": "medium", "pattern": "patchy"}),
    "dense": ("sots", "gt", {"density": "dense"}),
}
"""The real source whose clear photos each uses, their folder, and the haze."""


def pool_of(count: int) -> list[str]:
    """Every mixture in sixths for three sources. For more, equal weights and random mixtures."""
    if count == 3:
        return [f"{a}:{b}:{6 - a - b}" for a, b in itertools.product(range(7), repeat=2) if a + b <= 6]
    region = MixtureRegion(list(map(str, range(count))))
    draws = np.random.default_rng(0).dirichlet(np.ones(count), POOL - 1)
    return [region.whole_ratio(shares) for shares in [np.full(count, 1 / count), *draws]]


def write_splits(data: Path, out: Path, source: str, outer: int, fold: int) -> Path:
    pairs = write_shards(data / REAL[source], out / "shards" / source).pairs
    scenes = list(np.random.default_rng(0).permutation(sorted({pair.scene for pair in pairs})))
    judging = scenes[outer * JUDGING_SCENES :][:JUDGING_SCENES]
    others = np.random.default_rng(outer).permutation([scene for scene in scenes if scene not in judging])
    splits = dict.fromkeys(judging, "test") | dict.fromkeys(others[fold * FOLD_SCENES :][:FOLD_SCENES], "val")
    lines = {f"{Path(pair.clear.path).name},{splits.get(pair.scene, 'train')}" for pair in pairs}
    path = out / f"{source}-{outer}-{fold}.csv"
    path.write_text("\n".join(["image,split", *sorted(lines)]))
    return path


def plan_fold(data: Path, out: Path, network: str, count: int, outer: int, fold: int):
    splits = {name: write_splits(data, out, name, outer, fold) for name in REAL}
    sources = {name: {"path": data / folder, "splits": splits[name]} for name, folder in REAL.items()}
    for name, (real, folder, haze) in list(SYNTHETIC.items())[: count - len(REAL)]:
        sources[name] = {"path": data / REAL[real] / folder, "splits": splits[real], "haze": haze}
    sweep = {
        "sources": sources,
        "trial": {"model": NETWORKS[network], **TRIAL},
        "space": {"mixture": "simplex"},
        "search": {"method": "mixture"},
        "resize": RESIZE,
    }
    return make_plan(SweepFile(write_sweep(out / "sweep.yaml", sweep)), out / "run", silent)


def train_runs(plan, seed: int, with_pool: bool) -> dict:
    """Per-image PSNR of one seed's branches and, if asked, its pool, with the scene of each image."""
    runtime = plan.runtime.model_copy(update={"metrics": ["psnr"], "samples": None, "threads": 1})
    runtime.checkpoints.mkdir(parents=True, exist_ok=True)
    done = {}

    def scores(job):
        if job.id not in done:
            outcome = run_job(job, runtime, lambda update: None)
            assert outcome.status == "finished", outcome.message
            done[job.id] = {source: metrics["psnr"] for source, metrics in outcome.scores.items()}
        return done[job.id]

    table = {"scenes": {name: source.fold_record().scenes for name, source in plan.sources.items()}}
    table["branches"] = {
        ratio: [scores(job) for job in branch(plan.search.space, {"mixture": ratio}).settings.jobs(seed)][-1]
        for ratio in design(plan.search.space.regions["mixture"])
    }
    for ratio in pool_of(len(plan.sources)) if with_pool else ():
        settings = plan.search.space.configuration({"mixture": ratio}).settings
        quarter, half, whole = map(
            scores, settings.jobs(seed, rungs=[settings.steps // 4, settings.steps // 2])
        )
        run = {"quarter": quarter, "half": half, "whole": whole, "judged": scores(settings.test_job(seed))}
        table.setdefault("pool", {})[ratio] = run
    shutil.rmtree(runtime.checkpoints)
    return table


def load_table(data: Path, out: Path, network: str, count: int) -> list[dict[tuple[int, int], dict]]:
    """For each outer split, the runs by fold and seed. What TABLES lacks is trained first."""
    out = (out / f"{network}-{count}").resolve()
    for folder in (out, TABLES / out.name):
        folder.mkdir(parents=True, exist_ok=True)
    tables = []
    for outer in range(OUTER_SPLITS):
        folds = [0] * POOL_SEEDS + list(range(1, 1 + FURTHER_FOLDS))
        tables.append({})
        for seed, fold in enumerate(folds, outer * len(folds)):
            if not (path := TABLES / out.name / f"runs-{outer}-{fold}-{seed}.json").exists():
                plan = plan_fold(data.resolve(), out, network, count, outer, fold)
                path.write_text(json.dumps(train_runs(plan, seed, with_pool=fold == 0)))
            tables[-1][fold, seed] = json.loads(path.read_text())
    return tables


def table_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds SOTS, NH-HAZE and Dense_Haze_NTIRE19")
    parser.add_argument("--out", type=Path, default=Path("runs/mixture-benchmark"))
    parser.add_argument("--network", choices=NETWORKS, default="antn")
    parser.add_argument("--sources", type=int, choices=(3, 6), default=3)
    return parser.parse_args()


if __name__ == "__main__":
    arguments = table_arguments(__doc__)
    load_table(arguments.data, arguments.out, arguments.network, arguments.sources)
