"""Running a dehazer, and then a detector, over annotated photos."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from data_shards.common.progress import Progress, silent
from data_shards.detection.photos import Box, Photo
from data_shards.detection.reading import load_photo
from data_shards.errors import InputError
from data_shards.images.decoding import Image, shrink
from data_shards.ingest.files import open_files
from data_shards.storage.pairs import shrunk_size
from lightning_modules.dehazer import Dehazer
from lightning_modules.detection.detectors import load_detector
from lightning_modules.detection.matching import Matches
from lightning_modules.distributed import ranks
from lightning_modules.jobs.detection_task import DETECTION, DetectionTask
from lightning_modules.jobs.schema import ImageScores
from lightning_modules.scoring.sources import DECIMALS, DivergedError, PausedError, as_tensor, evaluating
from lightning_modules.tensors import to_image


class Detections(NamedTuple):
    image: Image
    """The image that the detector received."""
    size: tuple[int, int]
    """The height and width of the photo itself, in whose pixels the boxes are."""
    boxes: list[Box]


def detect(
    dehazer: Dehazer | None,
    task: DetectionTask,
    photos: Sequence[Photo],
    resize: int | None,
    device: torch.device,
) -> Iterator[Detections]:
    """Dehaze each photo and yield its detections. If `dehazer` is None, the photos are left hazy."""
    detector = load_detector(task.detector)
    if detector.weights != task.weights:
        raise InputError(f"{task.detector} has different weights than when the sweep began. Restore them.")
    with open_files(task.folder) as files, detector.on(device):
        for photo in photos:
            image = load_photo(files, photo)
            size = image.shape[0], image.shape[1]
            height, width = shrunk_size(*size, resize)
            image = shrink(image, height, width)
            if dehazer is not None:
                image = _dehazed(dehazer, image, device)
            boxes = [
                box.scaled(size[1] / width, size[0] / height)._replace(name=task.classes[box.name])
                for box in detector(image)
                if box.name in task.classes
            ]
            yield Detections(image, size, boxes)


def score_detection(
    dehazer: Dehazer | None,
    task: DetectionTask,
    split: str,
    resize: int | None,
    device: torch.device,
    progress: Progress = silent,
) -> ImageScores:
    """Return one value per metric and group. The ranks share the photos, and each returns all scores."""
    if not (groups := task.splits[split]):
        return {}
    own = [photo for group in groups for photo in group][ranks.rank() :: ranks.count()]
    found = {}
    with ranks.stopping_together(DivergedError, PausedError, InputError):
        for photo, seen in zip(own, detect(dehazer, task, own, resize, device), strict=True):
            found[photo.path] = seen.boxes
            progress("Detecting", len(found), len(own))
    found = dict(ChainMap(*ranks.gathered(found)))
    scores = Matches(groups, found, task.confidence).by_group()
    return {DETECTION: {name: [round(each, DECIMALS) for each in values] for name, values in scores.items()}}


def _dehazed(dehazer: Dehazer, image: Image, device: torch.device) -> Image:
    """Dehaze and round to 8 bits, as if the detector read a saved file."""
    with evaluating(dehazer):
        output = dehazer(as_tensor(image, device))
    if not output.sum().isfinite():
        raise DivergedError("the output is not finite")
    return to_image(output[0])
