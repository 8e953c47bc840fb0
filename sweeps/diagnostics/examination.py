"""Runs the checks and timings of `doctor` within its time limit."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from data_shards.common.progress import Progress
from lightning_modules.hardware import devices
from lightning_modules.jobs.own_code import OWN_PARTS
from lightning_modules.jobs.schema import Options
from lightning_modules.methods.step_graph import can_capture
from sweeps.diagnostics.diagnosis import Check, SpeedOptions, Timing
from sweeps.diagnostics.probe import Experiment, Result
from sweeps.diagnostics.processes import run_experiment
from sweeps.diagnostics.workloads import METHOD_TRIALS, Workload, plan_workload, write_pairs

TOTAL_SECONDS = 280
EXPERIMENT_SECONDS = 110
TOLERANCE_DB = 0.1
"""The allowed change in an image's PSNR after 20 steps. TF32, bfloat16 and dropout masks all change it."""
MIN_GAIN = 1.05
"""A speed-up below this factor is within the timing noise."""
MAX_TRIALS_PER_CARD = 4


class Examination:
    """`cards` is the number of usable GPUs, and `scratch` is an empty folder that the caller removes."""

    def __init__(self, cards: int, scratch: Path, progress: Progress) -> None:
        self._cards, self._scratch, self._progress = cards, scratch, progress
        self._deadline = time.monotonic() + TOTAL_SECONDS

    def check_training(self) -> list[Check]:
        """Train with each method on one GPU, and with batch norm on all GPUs, and compare with the CPU."""
        pairs, ranks = write_pairs(self._scratch / "small", 48), max(2, self._cards)
        place = f"{ranks} GPUs" if self._cards > 1 else f"2 ranks on the {'GPU' if self._cards else 'CPU'}"
        shared = f"all-reduce and training over {place}"
        trials = {f"{name} training": trial for name, trial in METHOD_TRIALS.items()}
        trials[shared] = METHOD_TRIALS["supervised"] | {"batch": 2 * ranks}
        every = {name: plan_workload(each, pairs, self._scratch / "a.yaml") for name, each in trials.items()}
        for workload in every.values():
            workload.runtime.threads = 1  # These run side by side, and are too small for more.
        alone = {name: workload for name, workload in every.items() if name != shared}
        on_ranks = Experiment(
            workloads={shared: every[shared]}, gpu_share=min(1, self._cards), processes=ranks, as_ranks=True
        )
        self._progress("Training with each method", 0, 2)
        with ThreadPoolExecutor(1) as pool:
            on_cpu = pool.submit(self._run, Experiment(workloads=every, gpu_share=0))
            found = self._run(Experiment(workloads=alone, gpu_share=1)) if self._cards else {}
            self._progress("Training with each method", 1, 2)
            found |= self._run(on_ranks)
        self._progress("Training with each method", 2, 2)
        return [_compared(name, found.get(name), expected) for name, [expected] in on_cpu.result().items()]

    def plan_timed(self, trial: Options, path: Path) -> Workload:
        """Plan the trial to time. Its plugins are found from `path`, the place of its sweep file."""
        side = 512 if trial["crop"] == "full" else max(48, trial["crop"] + 16)
        return plan_workload(trial, write_pairs(self._scratch / "large", side), path)

    def time_options(self, workload: Workload, steps: int, may_share: bool) -> list[Timing]:
        """Time eager float32, and then each option on top of the best so far for trials of `steps` steps."""
        changes: list[Options] = [{}]
        job = workload.jobs[-1]
        if self._cards and job.stage and can_capture(job.model, job.stage, torch.device(devices.GPU)):
            changes.append({"cuda_graph": True})
        changes.append({"precision": "bfloat16"})
        if not any(job.stage and job.stage.part in OWN_PARTS for job in workload.jobs):
            changes.append({"compile": True})
        if may_share and self._cards:
            changes += [{"trials_per_card": count} for count in range(2, MAX_TRIALS_PER_CARD + 1)]
        timings: list[Timing] = []
        expected: Result | None = None
        for change in changes:
            self._progress("Timing the speed options", len(timings), len(changes))
            # A graph that gains nothing alone may gain much once another option shortens the kernels.
            graph_works = any(timing.options.cuda_graph and not timing.problem for timing in timings)
            options = fastest(timings, steps).model_copy(update={"cuda_graph": graph_works} | change)
            results = self._time(workload, options)
            expected = expected or results[0]
            timings.append(_timing(options, results, expected))
            if expected.problem:
                break
        self._progress("Timing the speed options", len(changes), len(changes))
        return timings

    def _time(self, workload: Workload, options: SpeedOptions) -> list[Result]:
        workload = workload.model_copy(deep=True)
        workload.runtime.cuda_graph, workload.runtime.compile = options.cuda_graph, options.compile
        workload.runtime.threads = max(1, workload.runtime.threads // options.trials_per_card)
        for job in workload.jobs:
            if job.stage is not None:
                job.stage.precision = options.precision
        share, processes = min(1, self._cards) / options.trials_per_card, options.trials_per_card
        experiment = Experiment(workloads={"": workload}, gpu_share=share, processes=processes, is_timed=True)
        return self._run(experiment)[""]

    def _run(self, experiment: Experiment) -> dict[str, list[Result]]:
        seconds = min(EXPERIMENT_SECONDS, self._deadline - time.monotonic())
        return run_experiment(experiment, self._scratch, seconds)


def fastest(timings: list[Timing], steps: int) -> SpeedOptions:
    """The options with correct results that finish trials of `steps` steps fastest, including start-up."""
    best, best_rate = SpeedOptions(), 0.0
    for timing in timings:
        if timing.steps_per_second and not timing.problem:
            trials = timing.options.trials_per_card
            rate = trials / ((timing.startup_seconds or 0) + steps * trials / timing.steps_per_second)
            if rate > MIN_GAIN * best_rate:
                best, best_rate = timing.options, rate
    return best


def _difference(results: list[Result], expected: Result) -> float:
    return max(abs(a - b) for result in results for a, b in zip(result.psnr, expected.psnr, strict=True))


def _first_problem(results: list[Result]) -> str:
    return next((result.problem for result in results if result.problem), "")


def _compared(name: str, results: list[Result] | None, expected: Result) -> Check:
    if problem := _first_problem(results or []) or (expected.problem and f"on the CPU, {expected.problem}"):
        return Check(name=name, passed=False, detail=problem)
    if results is None:
        return Check(name=name, passed=True, detail="It ran on the CPU.")
    difference = _difference(results, expected)
    detail = f"Its PSNR differs from one CPU process's by {difference:.3f} dB; {TOLERANCE_DB} is allowed."
    return Check(name=name, passed=difference <= TOLERANCE_DB, detail=detail)


def _timing(options: SpeedOptions, results: list[Result], expected: Result) -> Timing:
    if problem := _first_problem(results):
        return Timing(options=options, problem=problem)
    difference = _difference(results, expected)
    return Timing(
        options=options,
        steps_per_second=sum(result.steps_per_second for result in results),
        startup_seconds=max(result.startup_seconds for result in results),
        difference=difference,
        problem=f"its PSNR differs by more than {TOLERANCE_DB} dB" if difference > TOLERANCE_DB else "",
    )
