"""Measures a dehazer's scores and compute cost, and gathers them into an `Evaluation`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import torch

from data_shards.common.plugins.code import using
from data_shards.common.progress import Progress
from data_shards.errors import InputError
from data_shards.storage.pairs import PairReader
from lightning_modules.complexity import count_macs
from lightning_modules.hardware.devices import CPU, best_device, is_out_of_memory
from lightning_modules.jobs.schema import Means, describe_size, mean_scores
from lightning_modules.metrics import METRICS, check_image_sizes
from lightning_modules.networks.building import build_model
from lightning_modules.networks.routed import CLASSES
from lightning_modules.scoring.sources import DivergedError, Scored, evaluating, score_sources
from sweeps.evaluation.costs import costliest
from sweeps.evaluation.lookup import FoundModel
from sweeps.evaluation.result import Evaluation, confusion_matrix
from sweeps.record.entries import MetricRecord
from sweeps.record.record import Record


def check_metric_conventions(run: Record) -> None:
    """Refuse to add scores to a run whose metrics this version of hazesweep computes differently."""
    for name, recorded in run.header.protocol.metrics.items():
        if METRICS[name].protocol != recorded.convention:
            raise InputError(f"{run.folder} scored {name} in another way. Use the version that ran it.")


def metric_record(name: str) -> MetricRecord:
    metric = METRICS[name]
    return MetricRecord(
        convention=metric.protocol,
        higher_is_better=metric.higher_is_better,
        needs_reference=metric.needs_reference,
    )


def metric_names(asked: Sequence[str]) -> list[str]:
    for name in asked:
        METRICS[name]
    return list(dict.fromkeys(["psnr", "ssim", *asked]))


def score_hazy_photos(readers: Mapping[str, PairReader], metrics: Sequence[str], progress: Progress) -> Means:
    """The scores of hazy photos as they are. Without those, a no-reference score says little."""
    photos = {name: reader for name, reader in readers.items() if not reader.is_paired}
    return mean_scores(
        [score_sources(build_model({"name": "identity"}), photos, metrics, CPU, progress).scores]
    )


def check_sizes(readers: Mapping[str, PairReader], metrics: Sequence[str]) -> None:
    for reader in readers.values():
        check_image_sizes(reader.pairs, reader.resize, metrics, "--resize")


def score_model(
    model: FoundModel,
    readers: Mapping[str, PairReader],
    metrics: Sequence[str],
    progress: Progress,
    tiles: Mapping[str, int] = {},
) -> tuple[Scored, dict[str, Any]]:
    """The scores, and the fields of an `Evaluation` that describe the model."""
    macs, device = _most_macs(model), best_device()
    dehazer = model.dehazer.to(device)
    with explaining_failures():
        with evaluating(dehazer):
            dehazer(torch.zeros(1, 3, 32, 32, device=device))  # Warm up, so that set-up is not timed.
        scored = score_sources(dehazer, readers, metrics, device, progress, tiles=tiles)
    return scored, {
        "model": model.description,
        "weights": model.weights,
        "device": device.type,
        "seconds_per_image": scored.seconds_per_image,
        "parameters": dehazer.parameter_count(),
        "macs": macs,
    }


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        raise InputError(f"{error}. Check the weights, and the options that they go with.") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise InputError("an image does not fit in memory. Shrink the images with --resize.") from None
        raise


def _most_macs(model: FoundModel) -> int:
    if model.description["name"] != "routed":
        return count_macs(model.dehazer)
    with using(model.code):
        return count_macs(build_model(costliest(model.description)))


def summarise(scored: Scored, readers: Mapping[str, PairReader], **fields: Any) -> Evaluation:
    means = mean_scores([scored.scores])
    # Hazy photos have only some of the metrics, so the longest list has them all.
    metrics = max((list(scores) for scores in means.values()), key=len)
    resize = next(iter(readers.values())).resize
    images = [
        {"source": source, "image": pair.hazy.path}
        | {name: scores[index] for name, scores in scored.scores[source].items()}
        for source, reader in readers.items()
        for index, pair in enumerate(reader.pairs)
    ]
    if labels := [label for source in scored.labels.values() for label in source]:
        fields["confusion"] = confusion_matrix(labels, CLASSES)
        fields["accuracy"] = fmean(label["true"] == label["predicted"] for label in labels)
    size = describe_size(resize, scored.tiles)
    return Evaluation.model_validate(
        {
            **{name: fmean(source[name] for source in means.values() if name in source) for name in metrics},
            "pairs": len(images),
            "sources": means,
            "protocol": "; ".join([size, *(f"{name}: {METRICS[name].protocol}" for name in metrics)]),
            "resize": resize,
            "images": images,
            **fields,
        }
    )
