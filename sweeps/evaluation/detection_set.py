"""Opens a detection set together with its detector, for a sweep or for `evaluate`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_shards.common.progress import Progress
from data_shards.detection.photos import Photo, Scene
from data_shards.detection.reading import photo_folder, read_photos
from data_shards.detection.splits import group_scenes, split_scenes
from data_shards.errors import InputError, inside
from lightning_modules.detection.classes import match_classes
from lightning_modules.detection.detectors import load_detector
from lightning_modules.jobs.detection_task import DetectionTask, jackknife_groups
from sweeps.config.model import Detection
from sweeps.record.entries import DetectionRecord
from sweeps.record.record import Record


@dataclass
class DetectionSet:
    task: DetectionTask
    splits: dict[str, list[Scene]]
    """The scenes of `val`, `test` and `all`."""
    notes: list[str]

    def photos(self, split: str) -> list[Photo]:
        return [photo for scene in self.splits[split] for photo in scene]

    def check_objects(self, split: str) -> None:
        if all(box.is_ignored for photo in self.photos(split) for box in photo.boxes):
            raise InputError(f"no {split} photo shows an object that the detector knows. Use more photos.")

    def record(self) -> DetectionRecord:
        task = self.task
        photos = [[(each.sha256, sorted(each.boxes)) for each in self.photos(split)] for split in task.splits]
        return DetectionRecord(
            detector=Path(task.detector).name if Path(task.detector).is_absolute() else task.detector,
            weights=task.weights,
            confidence=task.confidence,
            classes=task.classes,
            photos={split: len(self.photos(split)) for split in task.splits},
            checksum=hashlib.sha256(repr(photos).encode()).hexdigest()[:16],
            groups=[[photo.sha256[:12] for photo in group] for group in task.splits["val"]],
        )


def open_detection(settings: Detection, progress: Progress) -> DetectionSet:
    path = Path(settings.path)
    with inside("path"):
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a VOC folder, or a COCO folder or file.")
    detector = load_detector(settings.detector)
    with inside("path"):
        photos, notes = read_photos(path, progress)
        if not (names := {box.name for photo in photos for box in photo.boxes}):
            raise InputError(f"{path} has no boxes. Give a set whose objects are annotated.")
    ours, theirs = match_classes(names, detector.labels.values(), settings.classes)
    if left_out := sorted(names - set(ours)):
        notes.append(f"The detector has no class for {', '.join(left_out)}, so those boxes are left out.")
    for photo in photos:
        photo.boxes = [box._replace(name=ours[box.name]) for box in photo.boxes if box.name in ours]
    scenes = group_scenes(photos)
    splits = split_scenes(scenes, settings.val, settings.test)
    task = DetectionTask(
        folder=photo_folder(path).resolve(),
        detector=settings.detector,
        weights=detector.weights,
        classes=theirs,
        confidence=settings.confidence,
        splits={name: jackknife_groups(each) for name, each in splits.items()},
    )
    return DetectionSet(task, splits | {"all": scenes}, notes)


def run_detection(run: Record, progress: Progress) -> DetectionTask | None:
    """Open the run's detection set and detector, if it has them, and check that neither has changed."""
    if run.header.protocol.detection is None:
        return None
    opened = open_detection(Detection.model_validate(run.header.sweep["detection"]), progress)
    if opened.record() != run.header.protocol.detection:
        raise InputError(f"the detection set or the detector has changed since {run.folder}. Restore it.")
    return opened.task


def count_validated(run: Record, photos: Sequence[Photo]) -> int:
    """How many of these photos were among the run's validation photos."""
    recorded = run.header.protocol.detection
    validation = {photo for group in recorded.groups for photo in group} if recorded else set()
    return sum(photo.sha256[:12] in validation for photo in photos)
