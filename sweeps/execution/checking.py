"""A plan put to the test, and summed up for the person who will pay for it."""

from pydantic import BaseModel

from data_shards.cache import ImageCache
from data_shards.progress import Progress
from data_shards.shard_reader import verify_shards
from lightning_modules.settings import Options
from sweeps.execution.allocation import Allocation
from sweeps.execution.continuation import BATCHES_PICTURE, earlier_record
from sweeps.execution.cost import estimate_seconds, planned_jobs
from sweeps.execution.plan import Plan
from sweeps.execution.preview import SourcePlan, draw_batches, source_plans


class Checked(BaseModel):
    name: str
    out: str
    method: str
    trials: int
    """Distinct configurations."""
    seeds: list[int]
    configurations: list[Options]
    """Empty if the search chooses them as it goes."""
    finished: int
    """Configurations that the run folder already holds."""
    steps: int
    sources: dict[str, SourcePlan]
    cache_budget: int
    allocation: Allocation
    seconds: float
    """By the clock, for the whole sweep."""
    gpu_hours: float
    picture: str | None


def check_plan(plan: Plan, progress: Progress) -> Checked:
    earlier = earlier_record(plan)
    for name, source in plan.sources.items():
        with plan.file.located("sources", name):
            verify_shards(source.location, source.manifest, progress)
    seconds = estimate_seconds(plan, progress)
    jobs, scale = planned_jobs(plan)
    listed = [] if plan.search.adaptive else plan.search.examples
    picture = plan.out / BATCHES_PICTURE
    return Checked(
        name=plan.file.sweep.name,
        out=str(plan.out),
        method=plan.file.sweep.method,
        trials=plan.search.planned,
        seeds=plan.seeds,
        configurations=[
            ({"row": " = ".join(each.rows)} if each.rows else {}) | each.params for each in listed
        ],
        finished=sum(earlier.status(number) == "finished" for number in earlier.rows) if earlier else 0,
        steps=round(scale * sum(job.stage.steps for job in jobs if job.stage)),
        sources=source_plans(plan),
        cache_budget=ImageCache().budget,
        allocation=plan.allocation,
        seconds=seconds / plan.allocation.slots,
        gpu_hours=seconds * plan.allocation.gpus / 3600,
        picture=str(picture) if draw_batches(plan, picture) else None,
    )
