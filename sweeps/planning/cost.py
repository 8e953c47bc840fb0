"""Estimates a plan's running time from a dry run of each kind of job on this machine."""

import json
import math
from collections.abc import Callable
from statistics import fmean

from data_shards.common.progress import Progress
from data_shards.errors import InputError
from data_shards.storage.pairs import read_size
from lightning_modules.hardware.devices import is_out_of_memory
from lightning_modules.jobs.schema import Job, name_of
from lightning_modules.training.dry_run import Speed, dry_run
from lightning_modules.training.validation import plan_validations
from sweeps.planning.detection import dry_run_detection
from sweeps.planning.plan import Plan

MAX_DRY_RUNS = 24

JobSeconds = Callable[[Job], float]
"""The time that a whole job takes, with its devices to itself."""


def total_seconds(plan: Plan, seconds: JobSeconds) -> float:
    """The seconds that all the plan's jobs take one after another."""
    jobs = _example_jobs(plan)
    runs, steps = sum(each.runs for each in plan.expenses), sum(each.steps for each in plan.expenses)
    example_steps = sum(job.steps for job in jobs)
    return sum(map(seconds, jobs)) * (steps / example_steps if example_steps else runs / len(jobs))


def time_jobs(plan: Plan, progress: Progress, small: bool = False) -> JobSeconds:
    """Dry-run each kind of job, and return a function that gives any job's time.

    Raises `InputError` if a job cannot run. With `small`, it checks only that, on a few small crops.
    """
    jobs = _example_jobs(plan)
    sizes = {
        name: [read_size(pair, plan.runtime.resize) for pair in source.scored_pairs]
        for name, source in plan.sources.items()
    }
    largest = max((size for each in sizes.values() for size in each), key=math.prod)
    pixels = {name: sum(map(math.prod, each)) for name, each in sizes.items()}
    validated = {name: sizes[name] for name in plan.file.sweep.validated_sources if sizes[name]}
    # One of each model first, in case there are more kinds than MAX_DRY_RUNS.
    by_model = {job.model["name"]: job for job in jobs}
    kinds = list({_kind(job): job for job in [*by_model.values(), *jobs]}.items())[:MAX_DRY_RUNS]
    speeds: dict[str, Speed] = {}
    for kind, job in kinds:
        progress("Dry run", len(speeds), len(kinds))
        speeds[kind] = _dry_run(plan, job, largest, small)
    progress("Dry run", len(kinds), len(kinds))
    typical = Speed(
        *(fmean(values) for values in zip(*(vars(speed).values() for speed in speeds.values()), strict=True))
    )
    detecting, dehazed = dry_run_detection(plan.runtime)

    def seconds(job: Job) -> float:
        speed, scored = speeds.get(_kind(job), typical), sum(pixels.values()) + dehazed
        if job.stage is not None:
            steps_between = plan_validations(job.stage, plan.runtime.validate_every, validated).whole
            validations = sum(job.first_step < step < job.last_step for step in steps_between)
            scored += validations * sum(pixels[name] for name in validated)
        return detecting + job.steps * speed.seconds_per_step + scored * speed.seconds_per_scored_pixel

    return seconds


def _example_jobs(plan: Plan) -> list[Job]:
    seed = plan.search.seeds[0]
    return list({job.id: job for each in plan.search.examples for job in each.settings.jobs(seed)}.values())


def _kind(job: Job) -> str:
    """Jobs of one kind take the same time and memory per step."""
    if job.stage is None:
        return json.dumps(job.model)
    stage = job.stage.model_dump(include={"part", "crop", "batch", "accumulate", "precision"})
    return json.dumps([job.model, stage, list(job.stage.loss), name_of(job.stage.optimizer)])


def _dry_run(plan: Plan, job: Job, largest: tuple[int, int], small: bool) -> Speed:
    try:
        return dry_run(job, plan.runtime, largest, plan.allocation.workers, small)
    except (RuntimeError, ValueError, MemoryError) as error:
        if isinstance(error, InputError) and not is_out_of_memory(error):
            raise
        cause = f"fails ({error}). Change its options, or the crop, batch or loss"
        if is_out_of_memory(error):
            cause = "runs out of memory. Lower the crop or batch, or raise `accumulate` or `gpus_per_trial`"
        with plan.file.located("trial", "model"):
            raise InputError(f"{job.model} {cause}.") from None
