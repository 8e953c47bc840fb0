"""How busy the scheduler keeps many workers: `python -m benchmarks.throughput`.

It runs a real grid, record and Tune on real Ray workers of about 150 MB each, whose trials only sleep and
report. Busy time is counted from when every worker is up until the last trial starts.
"""

import argparse
import json
import os
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image

from benchmarks.measuring import write_sweep
from cluster.common.tasks import Result
from cluster.ray.local import local_ray


def tiny_sweep(folder: Path, trial: dict, **sections: dict) -> Path:
    """A sweep on twelve small generated pairs."""
    if not (folder / "pairs").exists():
        for number, coarse in enumerate(np.random.default_rng(0).integers(0, 200, (12, 6, 6, 3), np.uint8)):
            clear = PIL.Image.fromarray(coarse).resize((48, 48))
            for side, image in (("gt", clear), ("hazy", clear.point(lambda value: value // 2 + 110))):
                (folder / "pairs" / side).mkdir(parents=True, exist_ok=True)
                image.save(folder / "pairs" / side / f"{number}.png")
    sweep = {
        "sources": {"only": {"path": "pairs", "val": 3, "test": 2}},
        "trial": {"model": "aod_net", "crop": 32, "batch": 2, "steps": 5, **trial},
        "search": {"confirm": 0},
        **sections,
    }
    return write_sweep(folder / "sweep.yaml", sweep)


def _rates(trials: int) -> dict:
    return {"lr": [(number + 1) * 1e-7 for number in range(trials)]}


def stand_in(seconds: float, scores: dict, job: str, send) -> Result:
    began = time.time()
    while (left := began + seconds - time.time()) > 0:
        time.sleep(min(1, left))
        send(json.dumps({"step": 1}))
    message = json.dumps([os.getpid(), began, time.time()])
    return Result(json.dumps({"status": "finished", "step": 5, "scores": scores, "message": message}))


def slots(folder: Path, workers: int, trials: int, seconds: float) -> dict:
    from data_shards.common.progress import silent
    from sweeps.config.sweep_file import SweepFile
    from sweeps.planning.plan import make_plan
    from sweeps.scheduling.driver import carry_out

    plan = make_plan(SweepFile(tiny_sweep(folder, {}, space=_rates(trials))), folder / "run", silent)
    plan = replace(plan, allocation=replace(plan.allocation, slots=workers))
    scores, usage = {"only": {"psnr": [20.0] * 3, "ssim": [0.8] * 3}}, {}

    def pool(plan, queue, _):
        with local_ray(workers, 0) as scratch:
            from cluster.ray.tune_pool import run_with_tune

            run_with_tune(queue, partial(stand_in, seconds, scores), workers, {"cpu": 1}, scratch)

    def watch(title, done, _):
        if title == "Trials" and done not in usage:
            usage[done] = time.process_time()

    record = carry_out(plan, pool, watch)
    process, began, ended = np.array([json.loads(each.message) for each in record.outcomes.values()]).T
    first, last = np.sort([began[process == each].min() for each in set(process)])[:workers][-1], began.max()
    busy = (ended.clip(first, last) - began.clip(first, last)).sum() / (workers * (last - first))
    quarters = np.array([usage[trials * quarter // 4] for quarter in range(1, 5)])
    return {
        "worker_processes": len(set(process)),
        "busy": round(busy, 4),
        "busy_with_start_and_end": round((ended - began).sum() / workers / np.ptp([*began, *ended]), 4),
        "driver_cpu_ms_a_trial_by_quarter": (np.diff(quarters) * 4000 / trials).round(1).tolist(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=10)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(slots(Path(folder), **vars(parser.parse_args()))))
