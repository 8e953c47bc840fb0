"""The jobs that `doctor` trains, planned like any others but on synthetic haze."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import skimage.data
from pydantic import BaseModel

from data_shards.common.progress import silent
from data_shards.images.decoding import encode_png
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sharding import write_shards
from data_shards.ingest.synthetic import add_haze
from lightning_modules.jobs.schema import Job, Options, RuntimeConfig
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan

STEPS = 20
_KTDN = {"name": "ktdn", "encoder": "tiny"}
_CYCLEGAN = {"name": "cyclegan", "width": 4, "blocks": 1, "history": 4}
_DISTILLING = {"l1": 1, "feature_transfer": 1}
METHOD_TRIALS: dict[str, Options] = {
    "supervised": {"model": "gunet", "loss": {"l1": 1, "ssim": 0.2}, "ema": 0.9, "clip": 1},
    "distilled": {"model": _KTDN, "loss": _DISTILLING},
    "adversarial": {"model": _CYCLEGAN},
    "routed": {"model": {"name": "routed", "mild": "aod_net", "dense": _CYCLEGAN, "width": 4}},
    "routed, distilled": {"model": {"name": "routed", "mild": _KTDN, "dense": "dcp", "width": 4}},
}
"""Small trials that between them use every training method."""


class Workload(BaseModel):
    """The jobs of one trial, in order, and where they run."""

    jobs: list[Job]
    runtime: RuntimeConfig


def write_pairs(folder: Path, side: int) -> Path:
    """Write six square pairs of different scenes, half under light haze and half under dense haze."""
    photos = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee")]
    halves = [half for photo in photos for half in np.array_split(photo, 2, axis=1)]
    for index, half in enumerate(halves):
        clear = np.asarray(cv2.resize(half, (side, side), interpolation=cv2.INTER_AREA), np.uint8)
        hazy = add_haze(clear, "dense" if index % 2 else "light", "patchy", np.random.default_rng(index))
        for name, image in {"hazy": hazy, "clear": clear}.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / f"{index}.png").write_bytes(encode_png(image))
    return folder


def shard_pairs(pairs: Path) -> Path:
    """Shard those pairs beside their folder, with two of them for validation."""
    shards = pairs.with_name(f"{pairs.name}-shards")
    if not shards.exists():
        write_shards(pairs, shards, ShardOptions(val=2, test=0))
    return shards


def plan_workload(trial: Mapping[str, Any], pairs: Path, path: Path) -> Workload:
    """Plan `STEPS` steps of `trial` on `pairs`, as if a sweep file at `path` held it. No GPU is touched."""
    sweep = {
        "name": "doctor",
        "sources": {"synthetic": str(shard_pairs(pairs))},
        "trial": {"crop": 32, "batch": 4, **trial, "steps": STEPS},
        "resources": {"gpus_per_trial": 0},
    }
    file = SweepFile(path, content=json.dumps(sweep).encode())
    plan = make_plan(file, pairs.parent / "run", silent, single=True)
    runtime = plan.runtime.model_copy(update={"samples": None})
    jobs = plan.search.examples[0].settings.jobs(0)
    # Not in the sweep, which would be refused if its model is a LightningModule with its own schedule.
    for stage in filter(None, (job.stage for job in jobs)):
        stage.schedule = "constant"
    return Workload(jobs=jobs, runtime=runtime)


def timed_trial(file: SweepFile) -> Options:
    """The settings in a sweep file that decide a step's time, with the first of each swept choice.

    The batch is one rank's share.
    """
    fields = ("model", "crop", "batch", "accumulate", "loss", "optimizer", "ema", "clip", "epochs")
    firsts = [
        f"{path}={json.dumps(values[0])}"
        for path, values in file.sweep.space.items()
        if isinstance(values, list) and path.removeprefix("trial.").partition(".")[0] in fields
    ]
    sweep = SweepFile(file.path, [*file.overrides, *firsts]).sweep
    # A LightningModule refuses some of these fields, even at their defaults.
    trial = sweep.trial.model_dump(include=set(fields), exclude_defaults=True)
    batch = max(1, sweep.trial.batch // sweep.resources.workers)
    shape = {"crop": sweep.trial.crop, "batch": batch, "accumulate": min(batch, sweep.trial.accumulate)}
    has_epochs = any(each.epochs for each in (sweep.trial, *sweep.trial.stages))
    return {"model": sweep.trial.model, **trial, **shape, **({"epochs": 1} if has_epochs else {})}
