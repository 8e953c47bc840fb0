"""The driver: the process that opens the record, starts the workers and runs a plan to its end."""

import logging
import platform
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from cluster.common.inline_pool import run_inline
from cluster.ray.local import local_ray
from data_shards.common.plugins.code import using
from data_shards.common.progress import Progress
from lightning_modules.detection.detectors import EXTRA_PACKAGES
from lightning_modules.jobs.schema import ImageScores, Options, RuntimeConfig
from lightning_modules.networks.building import build_model
from lightning_modules.scoring.sources import score_sources
from lightning_modules.training.batches import scored_readers
from sweeps.common.paths import CODE_NAME
from sweeps.errors import SweepStoppedError
from sweeps.evaluation.costs import record_sizes
from sweeps.planning.caching import caching_order, fill_cache
from sweeps.planning.continuation import earlier_record, scoring_protocol
from sweeps.planning.detection import hazy_detection
from sweeps.planning.folds import Sources
from sweeps.planning.gpus import gpu_node_problem
from sweeps.planning.plan import Plan
from sweeps.record.entries import Completed, Fold, Header, Launched
from sweeps.record.manifest_copy import keep_manifests
from sweeps.record.record import CRASHED, Record
from sweeps.record.writer import locked, writing
from sweeps.reporting.pictures import picture_plugin_model
from sweeps.scheduling.holding import held_cards, held_since, noting_meanwhile, slot_cards
from sweeps.scheduling.job_queue import JobQueue, JobsAbandonedError
from sweeps.scheduling.pausing import stopping_on_signals
from sweeps.scheduling.worker import work
from sweeps.submission.receipt import driving
from sweeps.tracking.mirroring import mirrored

RECORDED_PACKAGES = (
    "hazesweep",
    "torch",
    "pytorch-lightning",
    "numpy",
    "ray",
    "optuna",
    "opencv-python-headless",
)

logger = logging.getLogger(__name__)

Pool = Callable[[Plan, JobQueue], None]


def in_this_process(plan: Plan, queue: JobQueue) -> None:
    run_inline(queue, partial(work, plan.runtime, echoes=True), queue.overdue)


def on_local_ray(plan: Plan, queue: JobQueue) -> None:
    each = plan.allocation
    logger.info("Starting Ray for %d trial(s) at a time on %s.", each.slots, each.device)
    with local_ray(each.slots * each.cpus, torch.cuda.device_count() if each.gpus else 0) as scratch:
        _tune(plan, queue, scratch)


def on_joined_ray(plan: Plan, queue: JobQueue) -> None:
    from cluster.ray.node_check import check_gpu_nodes, check_nodes
    from cluster.ray.node_hold import held_on_every_node

    shards = [source.location for source in plan.sources.values() if "://" not in source.location]
    photos = [str(plan.detection.task.folder)] if plan.detection else []
    check_nodes(plan.out.resolve(), [*shards, *photos], installed_versions(plan))
    if plan.allocation.gpus:
        check_gpu_nodes(gpu_node_problem)
    logger.info("Every node sees the storage. Caching decoded images on each.")
    # Every node must also see Tune's own folder.
    scratch = plan.out.resolve() / ".tune"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(exist_ok=True)
    try:
        with ExitStack() as stack:
            with noting_meanwhile(queue.note_spending):
                stack.enter_context(
                    held_on_every_node(partial(fill_cache, plan.runtime, caching_order(plan)))
                )
            logger.info("Running %d trial(s) at a time.", plan.allocation.slots)
            _tune(plan, queue, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _tune(plan: Plan, queue: JobQueue, scratch: Path) -> None:
    from cluster.ray.tune_pool import run_with_tune  # Ray reads its settings when it is first imported.

    each = plan.allocation
    resources = {"cpu": each.cpus, "gpu": each.gpus}
    run_with_tune(
        queue, partial(work, plan.runtime), each.slots, resources, scratch, each.workers, queue.overdue
    )


def carry_out(plan: Plan, pool: Pool, progress: Progress) -> Record:
    """Run the plan's jobs in `pool`, or resume them, and return the record. `progress` gets the steps.

    After the running jobs have saved, SIGTERM or SIGUSR1 raises `Paused`, and a fault `SweepStoppedError`.
    """
    began = time.time()
    earlier_record(plan)  # Refuse another sweep's folder before writing a lock file into it.
    with ExitStack() as stack:
        stack.enter_context(using(plan.file.code))
        stack.enter_context(stopping_on_signals())
        stack.enter_context(locked(plan.out))
        stack.enter_context(driving(plan.out))
        writer = stack.enter_context(writing(plan.out, _header(plan, earlier_record(plan), progress)))
        plan.file.code.copy_to(plan.out / CODE_NAME)
        plan.weights.pin()
        keep_manifests(plan.out, (source.manifest for source in plan.sources.values()))
        writer.append(_launch(plan, writer.record, began))
        queue = JobQueue(plan, writer, progress)
        if queue.has_work:
            stack.callback(queue.close)
            if plan.cluster is None:  # Each node of a cluster decodes for itself.
                with noting_meanwhile(queue.note_spending):
                    stack.enter_context(nullcontext(fill_cache(plan.runtime, caching_order(plan), progress)))
            stack.enter_context(mirrored(plan.file.sweep.wandb, plan.out))
            with queue.pause, suppress(JobsAbandonedError):
                pool(plan, queue)
        else:
            logger.info("Every trial in %s has already ended.", plan.out)
        if queue.has_work:
            if cause := writer.record.stop_cause:
                raise SweepStoppedError(cause)
            logger.warning("The budget ran out before all trials finished. Raise it and run the sweep again.")
        else:
            # The sweep file names the code of its own rows, but not that of rows which `evaluate` added.
            rows = writer.record.configurations
            record_sizes(writer, lambda number: not rows[number].configuration.is_external, progress)
            writer.append(Completed(time=time.time(), entries=writer.record.entries))
        picture_plugin_model(writer.record, progress)
        return writer.record


def _header(plan: Plan, earlier: Record | None, progress: Progress) -> Header:
    return Header(
        id=earlier.header.id if earlier else uuid.uuid4().hex[:12],
        name=plan.file.sweep.name,
        sweep=_resolved_sweep(plan),
        objective=plan.file.sweep.objective,
        sources={name: source.record(plan.sources[name]) for name, source in plan.fixed.items()},
        protocol=scoring_protocol(plan),
        hazy=earlier.header.hazy
        if earlier
        else _hazy_scores(plan.runtime, progress) | hazy_detection(plan.runtime, progress),
        folds=earlier.header.folds if earlier else [_fold(plan, fold, progress) for fold in plan.folds[1:]],
        code={name: plan.file.code.fingerprint(name) for name in plan.file.code.names},
    )


def _resolved_sweep(plan: Plan) -> Options:
    file = plan.file
    resolved = file.sweep.model_dump(mode="json")
    for holder, field in [(resolved["trial"], "weights")] + [
        (source, field) for source in resolved["sources"].values() for field in ("path", "splits")
    ]:
        holder[field] = holder[field] and file.locate(holder[field])
    if file.sweep.detection:
        resolved["detection"] = file.sweep.detection.located(file.locate).model_dump()
    return resolved


def _fold(plan: Plan, sources: Sources, progress: Progress) -> Fold:
    other_images = {
        name: source.data for name, source in sources.items() if source.swapped != plan.sources[name].swapped
    }
    return Fold(
        sources={name: sources[name].fold_record() for name in plan.file.sweep.training_sources},
        hazy=_hazy_scores(plan.runtime.model_copy(update={"sources": other_images}), progress),
    )


def _hazy_scores(runtime: RuntimeConfig, progress: Progress) -> ImageScores:
    readers = scored_readers(runtime, progress)
    identity = build_model({"name": "identity"})
    return score_sources(identity, readers, runtime.metrics, torch.device("cpu"), progress).scores


def _launch(plan: Plan, record: Record, began: float) -> Launched:
    return Launched(
        time=time.time(),
        versions={"python": platform.python_version(), **installed_versions(plan)},
        device=plan.allocation.device,
        gpus_per_trial=plan.allocation.gpus,
        cards=slot_cards(plan),
        held_cards=held_cards(plan),
        held_since=held_since(began),
        planned=plan.search.planned,
        # Divergence would happen again. A crash may have been the machine's fault.
        retried=[job for job, outcome in record.outcomes.items() if outcome.status in CRASHED],
    )


def installed_versions(plan: Plan) -> dict[str, str]:
    """The versions to record. Missing packages are skipped, because `train` needs no Ray or Optuna."""
    found = {}
    for package in (*RECORDED_PACKAGES, *(EXTRA_PACKAGES if plan.detection else ())):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
