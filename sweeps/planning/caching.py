"""Fills the image cache for a sweep, and estimates the cost of decoding the images that do not fit."""

import logging
import statistics
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from pydantic import BaseModel

from cluster.common.environment import environment
from data_shards.common.progress import Progress, silent
from data_shards.storage.cache import ImageCache
from data_shards.storage.pairs import PairReader, decoded_bytes, expected_cached_share
from lightning_modules.jobs.schema import RuntimeConfig, StageSettings
from lightning_modules.training.batches import scored_readers, training_reader
from sweeps.config.mixtures import mean_shares
from sweeps.planning.plan import Plan

FASTEST_GPU_STEP_SECONDS = 0.005
"""About the step time of a small dehazer. Decoding that is faster than this never slows a GPU."""
TIMED_PAIRS = 3

logger = logging.getLogger(__name__)


class Decoding(BaseModel):
    """The cost of the training images that do not fit the cache."""

    cached_shares: dict[str, float]
    """For each source that does not fit, the share of its reads that the cache serves."""
    needed_bytes: int
    """The budget that would hold every training image."""
    seconds_per_step: float
    """The time to decode one batch of the slowest configuration, with all loader workers in parallel."""
    holds_gpu_back: bool


def caching_order(plan: Plan) -> list[str]:
    """The sources that are trained on. The smallest is first, since its images are drawn most often."""
    sources = {source for stage in _stages(plan) for source in stage.augment}
    return sorted(sources, key=lambda name: (len(plan.sources[name].training_pairs), name))


def fill_cache(
    runtime: RuntimeConfig, sources: Sequence[str], progress: Progress = silent
) -> list[PairReader]:
    """Cache the training images of `sources` in order, then the scored images.

    Keep the readers that are returned: while they exist, no source can evict another between trials.
    """
    readers = {source: training_reader(source, runtime, progress) for source in sources}
    for source, reader in readers.items():
        if not reader.cached:
            told = "%s: the cache serves %d%% of its training images. The rest are decoded for every crop."
            logger.info(told, source, int(100 * reader.cached_share))
    return [*readers.values(), *scored_readers(runtime, progress).values()]


def cache_for_check(plan: Plan, progress: Progress) -> AbstractContextManager[object]:
    """Fill the cache as a run would, except on a login node that can neither time nor run the trials."""
    if plan.cluster is not None and plan.allocation.gpus and not torch.cuda.is_available():
        return environment({"HAZESWEEP_CACHE_BUDGET": "0"})
    return nullcontext(fill_cache(plan.runtime, caching_order(plan), progress))


def forecast_decoding(plan: Plan) -> Decoding | None:
    """Estimate the cost from this machine's cache and cores. Return None if every training image fits."""
    capacity, needed, shares, crop_seconds = ImageCache().capacity(), 0, {}, {}
    for name in caching_order(plan):
        pairs, resize = plan.sources[name].training_pairs, plan.runtime.resize
        room, size = max(0, capacity - needed), decoded_bytes(pairs, resize)
        needed += size
        if size > room:
            shares[name] = expected_cached_share(pairs, resize, room)
            crop_seconds[name] = (1 - shares[name]) * _seconds_per_pair(plan.sources[name].location, resize)
    if not shares:
        return None
    slowest_batch = max(
        stage.batch * sum(share * crop_seconds.get(name, 0) for name, share in mixture.items())
        for stage in _stages(plan)
        for mixture in [mean_shares(stage.mixture, stage.steps)]
    )
    seconds = slowest_batch / (max(1, plan.allocation.loader_workers) * plan.allocation.workers)
    return Decoding(
        cached_shares=shares,
        needed_bytes=needed,
        seconds_per_step=seconds,
        holds_gpu_back=bool(plan.allocation.gpus) and seconds > FASTEST_GPU_STEP_SECONDS,
    )


def _stages(plan: Plan) -> list[StageSettings]:
    return [stage for example in plan.search.examples for stage in example.settings.stages]


def _seconds_per_pair(location: str, resize: int | None) -> float:
    reader, seconds = PairReader(location, "train", resize=resize, cache=ImageCache(budget=0)), []
    for number in range(TIMED_PAIRS):
        began = time.perf_counter()
        reader[number * len(reader) // TIMED_PAIRS]
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)
