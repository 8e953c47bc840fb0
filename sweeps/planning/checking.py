"""The work of `hazesweep check`: dry-runs a plan, and summarises what it will do and cost."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from pydantic import BaseModel

from data_shards.common.plugins.code import using
from data_shards.common.progress import Progress
from data_shards.errors import InputError
from data_shards.storage.cache import ImageCache
from data_shards.storage.shard_reader import verify_shards
from lightning_modules.jobs.schema import Options
from sweeps.analysis.certainty import resolvable_margin
from sweeps.analysis.objective import source_weights
from sweeps.common.paths import BATCHES_PICTURE
from sweeps.planning.allocation import Allocation
from sweeps.planning.caching import Decoding, cache_for_check, forecast_decoding
from sweeps.planning.continuation import earlier_record
from sweeps.planning.cost import JobSeconds, time_jobs, total_seconds
from sweeps.planning.gpus import may_use_local_gpu
from sweeps.planning.plan import Plan
from sweeps.planning.preview import SourcePlan, draw_batches, source_plans
from sweeps.planning.sizes import Forecast
from sweeps.record.entries import DetectionRecord

Forecaster = Callable[[JobSeconds | None], Forecast | None]
"""Gets the jobs' times, or None if there is no GPU here to time."""


class Checked(BaseModel):
    name: str
    out: str
    method: str
    trials: int
    """The number of distinct configurations."""
    seeds: list[int]
    configurations: list[Options]
    """Empty if the search chooses them as it goes."""
    finished: int
    """Configurations that the run folder already holds."""
    steps: int
    """An upper bound, since early stopping or a dropped finalist saves steps."""
    expenses: list[Options]
    """The parts of the plan, each with its purpose, runs and steps."""
    stops_early: bool
    resolvable_margin: float | None
    """About the smallest gap in dB that would be significant. None unless the objective is PSNR."""
    sources: dict[str, SourcePlan]
    detection: DetectionRecord | None
    cache_budget: int
    decoding: Decoding | None
    """None if every training image fits the cache."""
    allocation: Allocation
    seconds: float | None
    """The time for `steps` with every slot busy. None if it runs on GPUs and there is none here to time."""
    gpu_hours: float | None
    forecast: Forecast | None
    """The time, and the GPU-hours used and held, on a cluster's GPUs. It includes the time that they idle."""
    picture: str | None


def check_plan(plan: Plan, progress: Progress, forecast: Forecaster = lambda _: None) -> Checked:
    with using(plan.file.code):
        return _checked(plan, progress, forecast)


def _checked(plan: Plan, progress: Progress, forecast: Forecaster) -> Checked:
    earlier = earlier_record(plan)
    for name, source in plan.sources.items():
        with plan.file.located("sources", name):
            verify_shards(source.location, source.manifest, progress)
    steps = sum(expense.steps for expense in plan.expenses)
    listed = [] if plan.search.adaptive else plan.search.examples
    picture = plan.out / BATCHES_PICTURE
    with cache_for_check(plan, progress):
        with plan.file.located("trial", "augment"):
            is_drawn = draw_batches(plan, picture)
        job_seconds = _timed_here(plan, progress)
    seconds = _estimated_seconds(plan, steps, job_seconds)
    return Checked(
        name=plan.file.sweep.name,
        out=str(plan.out),
        method=plan.file.sweep.method,
        trials=plan.search.planned,
        seeds=plan.search.seeds,
        configurations=[
            ({"row": " = ".join(each.rows)} if each.rows else {}) | each.params for each in listed
        ],
        finished=sum(earlier.status(number) == "finished" for number in earlier.configurations)
        if earlier
        else 0,
        steps=steps,
        expenses=[expense._asdict() for expense in plan.expenses],
        stops_early=plan.search.prunes,
        resolvable_margin=_resolvable_margin(plan),
        sources=source_plans(plan),
        detection=plan.detection.record() if plan.detection else None,
        cache_budget=ImageCache().capacity(),
        decoding=forecast_decoding(plan),
        allocation=plan.allocation,
        seconds=seconds and seconds / _unshared_slots(plan),
        gpu_hours=seconds and seconds * math.ceil(plan.allocation.gpus) / 3600,
        forecast=forecast(job_seconds),
        picture=str(picture) if is_drawn else None,
    )


def _unshared_slots(plan: Plan) -> int:
    """How many trials run at full speed at once. Trials that share a GPU are assumed to split its time.

    Small networks do better than that, and `doctor` measures by how much.
    """
    if not 0 < plan.allocation.gpus < 1:
        return plan.allocation.slots
    cards = sum(node.gpus for node in plan.cluster) if plan.cluster else torch.cuda.device_count()
    return min(plan.allocation.slots, cards)


def _timed_here(plan: Plan, progress: Progress) -> JobSeconds | None:
    can_time = not plan.allocation.gpus or (torch.cuda.is_available() and may_use_local_gpu(plan.cluster))
    here = {
        "gpu_share": plan.runtime.gpu_share if can_time else 0,
        "threads": min(plan.runtime.threads, torch.get_num_threads()),
    }
    local = replace(plan, runtime=plan.runtime.model_copy(update=here))
    seconds = time_jobs(local, progress, small=not can_time)
    return seconds if can_time else None


def _estimated_seconds(plan: Plan, steps: int, job_seconds: JobSeconds | None) -> float | None:
    """The jobs' time, within the cap on GPU-hours. Raises `InputError` if the required part exceeds it."""
    if job_seconds is None:
        return None
    seconds, devices = total_seconds(plan, job_seconds), max(1, plan.allocation.gpus)
    optional = sum(expense.steps for expense in plan.search.expenses) - plan.search.least_steps
    least = seconds * devices * (1 - optional / max(1, steps))
    if least > plan.search.budget.gpu_seconds:
        with plan.file.located("search", "gpu_hours"):
            raise InputError(
                f"the plan needs about {least / 3600:.3g} GPU-hours at the speed measured here. "
                "Raise the cap, or lower `trial.steps`, `search.seeds` or `search.confirm`."
            )
    return min(seconds, plan.search.budget.gpu_seconds / devices)


def _resolvable_margin(plan: Plan) -> float | None:
    sweep = plan.file.sweep
    if sweep.method == "mixture" or sweep.objective.metric != "psnr":
        return None
    used = plan.folds[: 1 + len(plan.search.fresh_seeds)]
    scenes = {
        name: len({pair.scene for fold in used for pair in fold[name].scored_pairs})
        for name in sweep.training_sources
    }
    weights = source_weights(sweep.objective, scenes) or {min(scenes, key=scenes.__getitem__): 1.0}
    return resolvable_margin(
        scenes, weights, len(plan.search.seeds + plan.search.fresh_seeds), plan.search.planned
    )
