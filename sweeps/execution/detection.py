"""A sweep's `detection` section: what can be refused before a trial starts, and what it will cost."""

import logging
import math
import time
from collections.abc import Mapping

import torch

from data_shards.errors import InputError, inside
from data_shards.overlap import same_photos
from data_shards.progress import Progress
from lightning_modules.detection.scoring import look, score_detection
from lightning_modules.detection.task import DETECTION_METRICS, FEWEST_SCENES
from lightning_modules.devices import best_device
from lightning_modules.settings import ImageScores, Workplace
from sweeps.config.sweep_file import SweepFile
from sweeps.evaluation.detection_set import DetectionSet, open_detection
from sweeps.execution.sources import OpenSource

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
    if opened.task.is_objective and len(opened.splits["val"]) < FEWEST_SCENES:
        told = "detection: %d validation scene(s) cannot show the noise. No row can win with fewer than %d."
        logger.warning(told, len(opened.splits["val"]), FEWEST_SCENES)
    return opened


def hazy_detection(workplace: Workplace, progress: Progress) -> ImageScores:
    if workplace.detection is None:
        return {}
    scores = score_detection(None, workplace.detection, "val", workplace.resize, _device(workplace), progress)
    torch.cuda.empty_cache()
    return scores


def rehearse_detection(workplace: Workplace) -> tuple[float, int]:
    """The detector's seconds on the validation photos, and their pixels, judged from two of them."""
    if workplace.detection is None:
        return 0, 0
    photos = [photo for group in workplace.detection.splits["val"] for photo in group]
    seconds, pixels, began = 0.0, 0, time.perf_counter()
    # The first pays for setting up.
    for seen in look(None, workplace.detection, photos[:2], workplace.resize, _device(workplace)):
        seconds, pixels = time.perf_counter() - began, math.prod(seen.image.shape[:2])
        began += seconds
    return seconds * len(photos), pixels * len(photos)


def _device(workplace: Workplace) -> torch.device:
    return best_device() if workplace.gpu_share else torch.device("cpu")


def _refuse_trained_photos(opened: DetectionSet, sources: Mapping[str, OpenSource]) -> None:
    scored = {
        photo.perceptual_hash: photo.path for split in ("val", "test") for photo in opened.photos(split)
    }
    trained = {
        image.perceptual_hash: f"{image.path} of {name}"
        for name, source in sources.items()
        for pair in source.training_pairs
        for image in (pair.hazy, pair.clear)
    }
    near = [*same_photos([*scored, *trained])]
    for ours, theirs in [*zip(scored, scored, strict=True), *near, *(pair[::-1] for pair in near)]:
        if ours in scored and theirs in trained:
            raise InputError(
                f"{scored[ours]} is the same photo as {trained[theirs]}, which is trained on. "
                "Remove the photos that the two share from one of them.",
                ("path",),
            )
