"""How long a sweep would hold a cluster's GPUs, and how long they would idle, at each size."""

import copy
import logging
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from cluster.profiles import Profile
from data_shards.common.progress import Progress
from sweeps.planning.allocation import allocate
from sweeps.planning.cost import JobSeconds
from sweeps.planning.plan import Plan
from sweeps.planning.sizes import Forecast, SizeForecast, sizes_to_compare
from sweeps.record.entries import Launched
from sweeps.scheduling.rehearsal import Rehearsal
from sweeps.search.base import Search
from sweeps.search.budget import Budget
from sweeps.search.grid import ListedSearch
from sweeps.search.proposing import PointSearch, searched

REHEARSED = 32
"""A long search is rehearsed on about this many configurations. The others keep every slot busy."""


def forecast(plan: Plan, profile: Profile, progress: Progress, seconds: JobSeconds | None) -> Forecast | None:
    """Rehearse the plan on sizes up to `profile`'s. None if it uses no GPU, or trains nothing.

    Without `seconds`, every step is taken to last equally long, and a cap on GPU-hours cannot be applied.
    """
    if not (plan.allocation.gpus and any(each.settings.steps for each in plan.search.examples)):
        return None
    trials = plan.search.planned * len(plan.search.seeds)
    sizes, found = sizes_to_compare(profile, plan.file.sweep.resources, trials), list[SizeForecast]()
    timed, seconds = seconds is not None, seconds or (lambda job: float(job.steps))
    listed_seconds = _whole_seconds(plan.search, seconds)
    with _quiet_searches():
        for size in sizes:
            progress("Forecast", len(found), len(sizes))
            found.append(_on_size(plan, size, trials, seconds, listed_seconds, timed))
    progress("Forecast", len(sizes), len(sizes))
    return Forecast.of(found)


def _on_size(
    plan: Plan, size: Profile, trials: int, seconds: JobSeconds, listed_seconds: float, timed: bool
) -> SizeForecast:
    slots, gpus = allocate(plan.file.sweep.resources, trials, size.all_nodes).slots, plan.allocation.gpus
    cards = size.nodes * size.gpus_per_node
    budget = plan.search.budget if timed else replace(plan.search.budget, gpu_seconds=math.inf)
    search, left_out = _shortened(plan.search, budget, slots)
    launch = Launched(
        time=0,
        versions={},
        device="GPU",
        gpus_per_trial=gpus,
        cards=min(cards, slots * math.ceil(gpus)),
        held_cards=cards,
        planned=search.planned,
        retried=[],
    )
    has_test = any(each.role != "test" and each.manifest.split("test") for each in plan.fixed.values())
    rehearsal = Rehearsal(search, launch, slots, seconds, has_test).run()
    more = _left_out_gpu_seconds(rehearsal, left_out, listed_seconds)
    longer = more / launch.devices(slots)
    rehearsal.idle_while["trials train"] += longer * cards - more
    clock, used = rehearsal.clock + longer, rehearsal.record.spent.gpu_seconds + more
    held = rehearsal.record.spent.held_gpu_seconds + longer * cards
    parts = sorted(rehearsal.idle_while.items(), key=lambda part: -part[1])
    longest = max(plan.search.examples, key=lambda each: each.settings.steps)
    run_length = sum(map(seconds, longest.settings.jobs(0)))
    return SizeForecast(
        nodes=size.nodes,
        gpus_per_node=size.gpus_per_node,
        slots=slots,
        run_lengths=clock / run_length,
        held_run_lengths=held / run_length,
        idle_share=max(0, 1 - used / held),
        idle_while={what: idle / held for what, idle in parts if idle > 1e-9 * held},
        seconds=clock if timed else None,
        gpu_hours=used / 3600 if timed else None,
        held_gpu_hours=held / 3600 if timed else None,
    )


def _shortened(search: Search, budget: Budget, slots: int) -> tuple[Search, int]:
    """The search to rehearse, and how many configurations it leaves out.

    That is a multiple of `slots`, so that the last wave of trials stays as full as it was.
    """
    space, wanted = search.space, search.planned
    if isinstance(search, PointSearch) and budget.is_capped and not space.corners_are_everything:
        wanted = space.sweep.search.trials or search.default_trials()
    left_out = max(0, (wanted - max(REHEARSED, slots)) // slots * slots)
    if isinstance(search, ListedSearch):
        kept = sorted(random.Random(0).sample(range(wanted), wanted - left_out))
        return ListedSearch(space, budget, (search.examples[index] for index in kept)), left_out
    if not isinstance(search, PointSearch):
        return type(search)(space, budget), 0
    fewer, space = space.sweep.search.model_copy(update={"trials": wanted - left_out}), copy.copy(space)
    space.sweep = space.sweep.model_copy(update={"search": fewer})
    return type(search)(space, budget), left_out


def _left_out_gpu_seconds(rehearsal: Rehearsal, left_out: int, listed_seconds: float) -> float:
    """What the configurations that were left out would cost, as far as the budget goes.

    `listed_seconds` is the time of all the configurations, if they are known in advance.
    """
    record, search, spent = rehearsal.record, rehearsal.search, rehearsal.record.spent
    count = len(searched(record))
    if not left_out or (search.adaptive and count < (search.space.sweep.search.trials or 0)):
        return 0  # Nothing was left out, or the budget ended even the shortened search.
    users = {
        job: len({trial.number for trial in record.trials_by_job[job] if trial.purpose == "search"})
        for job in rehearsal.work
    }
    if search.adaptive:
        # A job that all configurations share is not repeated for the others.
        work = sum(rehearsal.work[job] for job in users if 0 < users[job] < count) * left_out / count
    else:
        rehearsed = _whole_seconds(search, rehearsal.seconds)
        unpruned = sum(rehearsal.work[job] for job in users if users[job]) / rehearsed if rehearsed else 1
        work = (listed_seconds - rehearsed) * unpruned
    limits = [search.budget.gpu_seconds - spent.gpu_seconds]
    if spent.steps:
        limits.append((search.budget.steps - spent.steps) * spent.gpu_seconds / spent.steps)
    return max(0, min(work * math.ceil(record.launches[-1].gpus_per_trial), *limits))


def _whole_seconds(search: Search, seconds: JobSeconds) -> float:
    """The time that the search's examples take on its seeds. A job that they share counts once."""
    jobs = (job for each in search.examples for seed in search.seeds for job in each.settings.jobs(seed))
    return sum(map(seconds, {job.id: job for job in jobs}.values()))


@contextmanager
def _quiet_searches() -> Iterator[None]:
    """What a search says about made-up scores is no news for the user."""
    logger = logging.getLogger(Search.__module__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
