"""Scores finished trials on the test split. This module imports torch."""

import logging
import time
from collections.abc import Sequence

import torch

from data_shards.common.progress import Progress
from lightning_modules.hardware.devices import CPU, best_device
from lightning_modules.jobs.schema import Job, RuntimeConfig, SourceData
from lightning_modules.training.job import run_job
from sweeps.common.paths import CHECKPOINTS_NAME
from sweeps.evaluation.datasets import run_shards
from sweeps.evaluation.detection_set import run_detection
from sweeps.evaluation.measurement import check_metric_conventions
from sweeps.evaluation.rescoring import CodeFor
from sweeps.record.additions import HAZY_TEST_JOB
from sweeps.record.entries import Ended, Rescored, Trial
from sweeps.record.record import Record
from sweeps.record.writer import RecordWriter

logger = logging.getLogger(__name__)


def score_on_test(
    writer: RecordWriter, trials: Sequence[Trial], further: Sequence[str], code: CodeFor, progress: Progress
) -> None:
    """Score the hazy input and each trial, with `further` metrics too, recording each as it ends."""
    record = writer.record
    with code(None):
        runtime = _runtime(record, further, progress)
        if HAZY_TEST_JOB not in record.outcomes:
            hazy = Job(id=HAZY_TEST_JOB, model={"name": "identity"}, stage=None, seed=0, split="test")
            _score(writer, hazy, runtime, "the hazy input")
    for done, trial in enumerate(trials):
        progress("Scoring on the test split", done, len(trials))
        number, seed, row = trial.number, trial.seed, record.configurations[trial.number]
        if seed not in record.tests[number]:
            writer.append(record.new_trial(number, seed, "test", row.configuration))
        if seed not in record.test_results(number):
            job = row.configuration.settings.test_job(seed, record.header_for(seed).held_out)
            with code(number):
                _score(writer, job, runtime, row.label)
    progress("Scoring on the test split", len(trials), len(trials))


def _score(writer: RecordWriter, job: Job, runtime: RuntimeConfig, label: str) -> None:
    outcome = run_job(job.model_copy(update={"tiles": writer.record.tiles}), runtime, lambda _: None)
    if outcome.status != "finished":
        logger.warning("%s has no score on the test split: %s", label, outcome.message.splitlines()[-1])
        return
    further = [name for name in runtime.metrics if name not in writer.record.header.protocol.metrics]
    added = {
        source: {name: scores.pop(name) for name in further if name in scores}
        for source, scores in outcome.scores.items()
        if source in runtime.sources
    }
    writer.append(Ended(job=job.id, time=time.time(), outcome=outcome))
    if further:
        writer.append(Rescored(job=job.id, scores=added))


def _runtime(record: Record, further: Sequence[str], progress: Progress) -> RuntimeConfig:
    protocol = record.header.protocol
    check_metric_conventions(record)
    return RuntimeConfig(
        sources={
            name: SourceData(location=location, scored="val")
            for name, location in run_shards(record, progress).items()
            if record.header.sources[name].role != "test"
        },
        metrics=[*protocol.metrics, *further],
        detection=run_detection(record, progress),
        resize=protocol.resize,
        checkpoints=record.folder / CHECKPOINTS_NAME,
        gpu_share=float(best_device() != CPU),
        threads=torch.get_num_threads(),
    )
