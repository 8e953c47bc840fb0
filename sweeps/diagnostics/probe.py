"""One experiment of `doctor`, in a process of its own: `python -m sweeps.diagnostics.probe FOLDER INDEX`.

The folder holds the experiment. Each of its processes writes its results there as they finish.
"""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import distributed

from data_shards.common.files import replacing
from data_shards.common.plugins.code import using
from lightning_modules.hardware import devices
from lightning_modules.jobs.schema import Job, Outcome, RuntimeConfig, Update
from lightning_modules.scoring.sources import PausedError
from lightning_modules.training.job import run_job
from sweeps.diagnostics.workloads import Workload

EXPERIMENT_NAME = "experiment.json"
TIMED_SECONDS = 3
_ENDLESS = 10**9


class Experiment(BaseModel):
    workloads: dict[str, Workload]
    gpu_share: float
    processes: int = 1
    as_ranks: bool = False
    """Whether the processes are ranks of one job, with a GPU each. Otherwise each runs its own trial."""
    is_timed: bool = False


class Result(BaseModel):
    psnr: list[float] = []
    steps_per_second: float = 0
    startup_seconds: float = 0
    problem: str = ""


def result_path(folder: Path, process: int, workload: int) -> Path:
    return folder / f"result-{process}-{workload}.json"


def main(folder: Path, index: int) -> None:
    experiment = Experiment.model_validate_json((folder / EXPERIMENT_NAME).read_bytes())
    if experiment.as_ranks:
        _join_ranks(experiment, folder, index)
    for number, workload in enumerate(experiment.workloads.values()):
        checkpoints = folder / f"checkpoints-{0 if experiment.as_ranks else index}-{number}"
        checkpoints.mkdir(exist_ok=True)
        changes = {"checkpoints": checkpoints, "gpu_share": experiment.gpu_share}
        runtime = workload.runtime.model_copy(update=changes)
        with using(runtime.code):
            result, outcome = _train(workload.jobs, runtime)
            if experiment.is_timed and not result.problem:
                stopwatch = _Stopwatch(folder, index, experiment.processes)
                _time(workload.jobs[-1], runtime, stopwatch, outcome, result)
        with replacing(result_path(folder, index, number), durable=False) as file:
            file.write(result.model_dump_json().encode())
    if experiment.as_ranks:
        distributed.destroy_process_group()


def _join_ranks(experiment: Experiment, folder: Path, rank: int) -> None:
    """Form the group as a sweep's ranks do, and check one all-reduce over their devices."""
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    count, gpus = experiment.processes, torch.get_device_module(devices.GPU)
    cards = gpus.device_count() if experiment.gpu_share else 0
    if cards:
        gpus.set_device(rank % cards)
    # NCCL refuses two ranks on one card.
    backend = "cpu:gloo,cuda:nccl" if cards >= count else "gloo"
    store = f"file://{folder / 'store'}"
    distributed.init_process_group(backend, store, timedelta(minutes=2), world_size=count, rank=rank)
    values = torch.full((2**20,), rank + 1.0, device=devices.best_device() if cards else devices.CPU)
    distributed.all_reduce(values)
    if not values.eq(count * (count + 1) / 2).all():
        raise SystemExit("The all-reduce gave a wrong sum.")


def _train(jobs: list[Job], runtime: RuntimeConfig) -> tuple[Result, Outcome]:
    for job in jobs:
        outcome = run_job(job, runtime, lambda update: None)
        if outcome.status != "finished":
            return Result(problem=_problem(outcome)), outcome
    return Result(psnr=[value for scores in outcome.scores.values() for value in scores["psnr"]]), outcome


def _problem(outcome: Outcome) -> str:
    return f"{outcome.status.replace('_', ' ')}: {outcome.message}"


class _Stopwatch:
    """Times the steps between a job's reports, each of which synchronises the GPU, and then stops it."""

    def __init__(self, folder: Path, index: int, processes: int) -> None:
        self._markers = [folder / f"ready-{each}" for each in range(processes)]
        self._index = index
        self._start: tuple[float, int] | None = None
        self.steps_per_second = 0.0

    def __call__(self, update: Update) -> None:
        if self._start is None:
            # Trials that share a card must be timed while all of them run.
            self._markers[self._index].touch()
            while not all(marker.exists() for marker in self._markers):
                time.sleep(0.01)
            self._start = time.perf_counter(), update.step
        elif (seconds := time.perf_counter() - self._start[0]) >= TIMED_SECONDS:
            self.steps_per_second = (update.step - self._start[1]) / seconds
            raise PausedError


def _time(job: Job, runtime: RuntimeConfig, stopwatch: _Stopwatch, first: Outcome, result: Result) -> None:
    """Train `job` again, for as long as the stopwatch needs. Its `first` run has paid for compiling."""
    if job.stage is None:
        result.problem = "this model needs no training, so there is no step to time"
        return
    stage = job.stage.model_copy(update={"steps": _ENDLESS})
    endless = job.model_copy(update={"id": "timed", "stage": stage, "last_step": _ENDLESS})
    outcome = run_job(endless, runtime, stopwatch)
    if outcome.status == "paused":
        result.steps_per_second = stopwatch.steps_per_second
        result.startup_seconds = max(0, first.seconds - job.steps / stopwatch.steps_per_second)
    else:
        result.problem = _problem(outcome)
        raise SystemExit(result.problem)  # The other trials on the card would wait for this one.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
