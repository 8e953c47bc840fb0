"""Scores finished trials on the test split. This module imports torch."""

import logging
import time

import torch

from data_shards.common.progress import Progress
from lightning_modules.hardware.devices import CPU, best_device
from lightning_modules.jobs.schema import Job, RuntimeConfig, SourceData
from lightning_modules.training.job import run_job
from sweeps.analysis.leaderboard import HAZY_TEST_JOB
from sweeps.common.paths import CHECKPOINTS_NAME
from sweeps.evaluation.datasets import run_shards
from sweeps.evaluation.detection_set import run_detection
from sweeps.evaluation.measurement import check_metric_conventions
from sweeps.record.entries import Ended
from sweeps.record.record import Record
from sweeps.record.writer import RecordWriter

logger = logging.getLogger(__name__)


def score_on_test(writer: RecordWriter, trials: list[tuple[int, int]], progress: Progress) -> None:
    """Score the hazy input and each (configuration number, seed) in `trials`, recording each as it ends."""
    record = writer.record
    runtime = _runtime(record, progress)
    if HAZY_TEST_JOB not in record.outcomes:
        hazy = Job(id=HAZY_TEST_JOB, model={"name": "identity"}, stage=None, seed=0, split="test")
        _score(writer, hazy, runtime, "the hazy input")
    for done, (number, seed) in enumerate(trials):
        progress("Scoring on the test split", done, len(trials))
        row = record.configurations[number]
        if seed not in record.tests[number]:
            writer.append(record.new_trial(number, seed, "test", row.configuration))
        if seed not in record.test_results(number):
            job = row.configuration.settings.test_job(seed, record.header_for(seed).held_out)
            _score(writer, job, runtime, row.label)
    progress("Scoring on the test split", len(trials), len(trials))


def _score(writer: RecordWriter, job: Job, runtime: RuntimeConfig, label: str) -> None:
    outcome = run_job(job.model_copy(update={"tiles": writer.record.tiles}), runtime, lambda _: None)
    if outcome.status == "finished":
        writer.append(Ended(job=job.id, time=time.time(), outcome=outcome))
    else:
        logger.warning("%s has no score on the test split: %s", label, outcome.message.splitlines()[-1])


def _runtime(record: Record, progress: Progress) -> RuntimeConfig:
    protocol = record.header.protocol
    check_metric_conventions(record)
    return RuntimeConfig(
        sources={
            name: SourceData(location=location, scored="val")
            for name, location in run_shards(record, progress).items()
            if record.header.sources[name].role != "test"
        },
        metrics=list(protocol.metrics),
        detection=run_detection(record, progress),
        resize=protocol.resize,
        checkpoints=record.folder / CHECKPOINTS_NAME,
        gpu_share=float(best_device() != CPU),
        threads=torch.get_num_threads(),
    )
