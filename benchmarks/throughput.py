"""What scheduling costs.

    python -m benchmarks.throughput slots --workers 64 --trials 2000 --seconds 10
    python -m benchmarks.throughput ranks

`slots` runs a real grid, record and Tune on real Ray workers of about 150 MB each, whose trials only sleep
and report. Busy time is counted from when every worker is up until the last trial starts.
`ranks` times one more five-step trial on two ranks, beside Tune with a fresh TorchTrainer for each trial.
That stock trainer listens on every interface, so run it in a network namespace, as `make test` does.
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
import psutil

from cluster.environment import environment
from cluster.local import local_ray
from cluster.tasks import Result


def write_sweep(folder: Path, trial: dict, **sections: dict) -> Path:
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
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    return folder / "sweep.yaml"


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
    from data_shards.progress import silent
    from sweeps.config.sweep_file import SweepFile
    from sweeps.execution.driver import carry_out
    from sweeps.execution.plan import make_plan

    plan = make_plan(SweepFile(write_sweep(folder, {}, space=_rates(trials))), folder / "run", silent)
    plan = replace(plan, allocation=replace(plan.allocation, slots=workers))
    scores, usage = {"only": {"psnr": [20.0] * 3, "ssim": [0.8] * 3}}, {}

    def pool(plan, queue, _):
        with local_ray(workers, 0) as scratch:
            from cluster.tune_pool import run_with_tune

            run_with_tune(queue, partial(stand_in, seconds, scores), workers, {"cpu": 1}, scratch)

    def watch(title, done, _):
        if title == "Trials" and done not in usage:
            usage[done] = psutil.Process().memory_info().rss / 2**20, time.process_time()

    record = carry_out(plan, pool, watch)
    process, began, ended = np.array([json.loads(each.message) for each in record.outcomes.values()]).T
    first, last = np.sort([began[process == each].min() for each in set(process)])[:workers][-1], began.max()
    busy = (ended.clip(first, last) - began.clip(first, last)).sum() / (workers * (last - first))
    quarters = np.array([usage[trials * quarter // 4] for quarter in range(1, 5)])
    return {
        "worker_processes": len(set(process)),
        "busy": round(busy, 4),
        "busy_with_start_and_end": round((ended - began).sum() / workers / np.ptp([*began, *ended]), 4),
        "driver_megabytes_by_quarter": quarters[:, 0].round(1).tolist(),
        "driver_cpu_ms_a_trial_by_quarter": (np.diff(quarters[:, 1]) * 4000 / trials).round(1).tolist(),
    }


def stock_rank(config: dict) -> None:
    import pytorch_lightning as pl
    import torch
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment, prepare_trainer

    from lightning_modules.networks.aod_net import AODNet

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = AODNet()

        def training_step(self, batch):
            return torch.nn.functional.l1_loss(self.network(batch), batch)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), config["lr"])

    trainer = pl.Trainer(
        max_steps=5, barebones=True, strategy=RayDDPStrategy(), plugins=[RayLightningEnvironment()]
    )
    prepare_trainer(trainer).fit(Module(), torch.utils.data.DataLoader(torch.rand(10, 3, 32, 32)))


def stock_trial(scratch: str, config: dict) -> dict:
    from ray import train
    from ray.train.torch import TorchTrainer

    TorchTrainer(
        stock_rank,
        train_loop_config=config,
        scaling_config=train.ScalingConfig(num_workers=2),
        run_config=train.RunConfig(storage_path=scratch),
    ).fit()
    return {"ended": time.time()}


def ranks(folder: Path) -> dict:
    import sweeps
    from sweeps.record.entries import Ended
    from sweeps.record.record import RecordReader

    resources = {"gpus_per_trial": 0, "workers_per_trial": 2, "concurrent_trials": 1}
    board = sweeps.run(write_sweep(folder, {}, space=_rates(40), resources=resources), folder / "run")
    assert {row.status for row in board.rows} == {"finished"}
    ours = [entry.time for entry in RecordReader(folder / "run").catch_up() if isinstance(entry, Ended)]
    # The third core is for the trial's own driver.
    with environment({"RAY_AIR_NEW_OUTPUT": "0"}), local_ray(cpus=3, gpus=0) as scratch:
        from ray import tune

        results = tune.Tuner(
            partial(stock_trial, str(scratch)),
            param_space={"lr": tune.loguniform(1e-5, 1e-3)},
            tune_config=tune.TuneConfig(num_samples=3, max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
        ).fit()
        stock = [result.metrics["ended"] for result in results]
    sides = {"hazesweep": ours, "Tune with Ray Train": stock}
    return {name: round(np.ptp(ends) / (len(ends) - 1), 3) for name, ends in sides.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["slots", "ranks"])
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "slots":
            print(json.dumps(slots(Path(folder), options.workers, options.trials, options.seconds)))
        else:
            print(json.dumps(ranks(Path(folder))))


if __name__ == "__main__":
    main()
