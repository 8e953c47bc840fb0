"""Checks a sweep's `detection` section before any trial starts, and estimates its cost."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import torch

from data_shards.common.progress import Progress
from data_shards.errors import InputError, inside
from data_shards.storage.manifest import Pair, StoredImage
from data_shards.storage.overlap import same_photos
from lightning_modules.detection.scoring import detect, score_detection
from lightning_modules.hardware.devices import best_device
from lightning_modules.jobs.detection_task import DETECTION_METRICS, MIN_SCENES
from lightning_modules.jobs.schema import ImageScores, RuntimeConfig
from sweeps.config.sweep_file import SweepFile
from sweeps.evaluation.detection_set import DetectionSet, open_detection
from sweeps.planning.sources import OpenSource

logger = logging.getLogger(__name__)


def plan_detection(
    file: SweepFile, sources: Mapping[str, OpenSource], progress: Progress
) -> DetectionSet | None:
    if file.sweep.detection is None:
        return None
    with inside("detection"):
        opened = open_detection(file.sweep.detection.located(file.locate), progress)
        opened.check_objects("val")
        _refuse_trained_photos(opened, sources)
    for note in opened.notes:
        logger.warning("detection: %s", note)
    opened.task.is_objective = file.sweep.objective.metric in DETECTION_METRICS
    if opened.task.is_objective and len(opened.splits["val"]) < MIN_SCENES:
        told = "detection: there are only %d validation scene(s). Declaring a winner needs at least %d."
        logger.warning(told, len(opened.splits["val"]), MIN_SCENES)
    return opened


def hazy_detection(runtime: RuntimeConfig, progress: Progress) -> ImageScores:
    if runtime.detection is None:
        return {}
    scores = score_detection(None, runtime.detection, "val", runtime.resize, _device(runtime), progress)
    torch.cuda.empty_cache()
    return scores


def dry_run_detection(runtime: RuntimeConfig) -> tuple[float, int]:
    """The detector's seconds on the validation photos, and their pixels, estimated from two of them."""
    if runtime.detection is None:
        return 0, 0
    photos = [photo for group in runtime.detection.splits["val"] for photo in group]
    seconds, pixels, began = 0.0, 0, time.perf_counter()
    # The first photo includes the warm-up, so only the last one's time is kept.
    for seen in detect(None, runtime.detection, photos[:2], runtime.resize, _device(runtime)):
        seconds, pixels = time.perf_counter() - began, math.prod(seen.image.shape[:2])
        began += seconds
    return seconds * len(photos), pixels * len(photos)


def _device(runtime: RuntimeConfig) -> torch.device:
    return best_device() if runtime.gpu_share else torch.device("cpu")


def detected_keys(opened: DetectionSet, sources: Mapping[str, OpenSource]) -> dict[str, set[str]]:
    """By source, the keys of the pairs that show a photo which the detector is scored on."""
    return {
        name: {pair.key for _, pair, _ in _shared_photos(opened, source.manifest.pairs)}
        for name, source in sources.items()
    }


def _refuse_trained_photos(opened: DetectionSet, sources: Mapping[str, OpenSource]) -> None:
    for name, source in sources.items():
        for photo, _, image in _shared_photos(opened, source.training_pairs):
            raise InputError(
                f"{photo} is the same photo as {image.path} of {name}, which is trained on. "
                "Remove the photos that the two share from one of them.",
                ("path",),
            )


def _shared_photos(opened: DetectionSet, pairs: Sequence[Pair]) -> Iterator[tuple[str, Pair, StoredImage]]:
    """Each image of `pairs` that is a scored detection photo, after that photo's path and its own pair."""
    scored = {
        photo.perceptual_hash: photo.path for split in ("val", "test") for photo in opened.photos(split)
    }
    images = [(pair, image) for pair in pairs for image in pair.images]
    near = [*same_photos([*scored, *(image.perceptual_hash for _, image in images)])]
    both_ways = [*near, *(match[::-1] for match in near)]
    paths = {theirs: scored[ours] for ours, theirs in both_ways if ours in scored} | scored
    return (
        (paths[image.perceptual_hash], pair, image)
        for pair, image in images
        if image.perceptual_hash in paths
    )
