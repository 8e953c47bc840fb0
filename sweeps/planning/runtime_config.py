"""Gathers what all the jobs of a run share."""

from collections.abc import Sequence
from pathlib import Path

from lightning_modules.jobs.schema import RuntimeConfig
from sweeps.common.paths import CHECKPOINTS_NAME, SAMPLES_NAME
from sweeps.config.sweep_file import SweepFile
from sweeps.evaluation.detection_set import DetectionSet
from sweeps.planning.allocation import Allocation
from sweeps.planning.folds import Sources


def runtime_config(
    file: SweepFile,
    out: Path,
    folds: Sequence[Sources],
    detection: DetectionSet | None,
    allocation: Allocation,
) -> RuntimeConfig:
    sweep, resources = file.sweep, file.sweep.resources
    data = [{name: source.data for name, source in fold.items()} for fold in folds]
    return RuntimeConfig(
        sources=data[0],
        folds=data[1:],
        metrics=sweep.metric_names,
        detection=detection.task if detection else None,
        resize=sweep.resize,
        checkpoints=out.resolve() / CHECKPOINTS_NAME,
        samples=out.resolve() / SAMPLES_NAME,
        checkpoint_seconds=resources.checkpoint_seconds,
        validate_every=sweep.validate_every,
        gpu_share=allocation.gpus / allocation.workers,
        threads=allocation.threads,
        loader_workers=resources.loader_workers,
        decoding_workers=allocation.loader_workers,
        code=file.code,
        compile=resources.compile,
        cuda_graph=resources.cuda_graph,
    )
