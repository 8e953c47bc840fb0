"""Scores a run's checkpoints with metrics that the sweep did not ask for. This module imports torch."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from data_shards.common.progress import Progress
from data_shards.storage.pairs import PairReader
from lightning_modules.dehazer import Dehazer
from lightning_modules.hardware.devices import best_device, is_out_of_memory
from lightning_modules.jobs.schema import ImageScores
from lightning_modules.metrics import METRICS, check_image_sizes, usable_metrics
from lightning_modules.networks.building import build_model
from lightning_modules.scoring.sources import DivergedError, score_sources
from lightning_modules.weights.checkpoints import DamagedCheckpointError, load_dehazer
from sweeps.analysis.means import Split
from sweeps.analysis.unscored import Rescoring
from sweeps.evaluation.datasets import run_reader, run_shards
from sweeps.evaluation.measurement import metric_record
from sweeps.record.entries import MetricAdded, Rescored, Trial
from sweeps.record.record import Record
from sweeps.record.writer import RecordWriter

logger = logging.getLogger(__name__)


CodeFor = Callable[[int | None], AbstractContextManager[None]]
"""Makes available the plugins that the user allows for a configuration, or for the hazy input if None."""


def declare_metrics(writer: RecordWriter, names: Sequence[str], split: Split, progress: Progress) -> None:
    """Record how each metric is computed. If that has changed, its earlier scores no longer count.

    A metric that cannot score the run's images here is refused first, with nothing written.
    """
    record, metrics = writer.record, {name: metric_record(name) for name in names}
    for source, location in run_shards(record, progress).items():
        if usable := usable_metrics(names, record.header.sources[source].paired):
            reader = run_reader(record, source, location, split, 0)
            check_image_sizes(reader.pairs, reader.resize, usable, "`resize` in a new sweep")
    for name in names:
        METRICS.build(name)
    for name, metric in metrics.items():
        if (earlier := record.additions.metrics.get(name)) and earlier != metric:
            logger.warning("%s has changed since it was added to %s. Scoring it again.", name, record.folder)
        if earlier != metric:
            writer.append(MetricAdded(name=name, metric=metric))


def rescore(writer: RecordWriter, work: Sequence[Rescoring], code: CodeFor, progress: Progress) -> None:
    """Compute and record each item of `work` in turn, so that an interruption loses only one."""
    record = writer.record
    locations = run_shards(record, progress)
    for done, each in enumerate(work):
        progress("Scoring further metrics", done, len(work))
        fold = each.trial.fold if each.trial else 0
        readers = {name: run_reader(record, name, locations[name], each.split, fold) for name in each.metrics}
        with code(each.trial.number if each.trial else None):
            scores = _scores(record, each, readers)
        if scores:
            writer.append(Rescored(job=each.job, scores=scores))
    progress("Scoring further metrics", len(work), len(work))


def _scores(record: Record, work: Rescoring, readers: dict[str, PairReader]) -> ImageScores:
    """The missing scores, or none after a warning if this machine cannot compute them as the run did."""
    metrics, device = (
        list(dict.fromkeys(name for each in work.metrics.values() for name in each)),
        best_device(),
    )
    tiles = {source: side for source, side in record.tiles.items() if source in readers}
    try:
        scored = score_sources(_dehazer(record, work.trial).to(device), readers, metrics, device, tiles=tiles)
        if scored.tiles != tiles:
            raise MemoryError
    except Exception as error:
        if not (isinstance(error, DivergedError | DamagedCheckpointError) or is_out_of_memory(error)):
            raise
        label = record.configurations[work.trial.number].label if work.trial else "the hazy input"
        cause = "its images do not fit in this machine's memory." if is_out_of_memory(error) else error
        logger.warning("%s has no %s: %s", label, ", ".join(metrics), cause)
        return {}
    return {
        source: {name: scored.scores[source][name] for name in each} for source, each in work.metrics.items()
    }


def _dehazer(record: Record, trial: Trial | None) -> Dehazer:
    return load_dehazer(record.checkpoint(trial)) if trial else build_model({"name": "identity"})
