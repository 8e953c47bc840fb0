"""Scores an object detector on annotated photos, before and after dehazing."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from data_shards.common.files import replacing
from data_shards.common.progress import Progress
from data_shards.common.validation import validated
from data_shards.detection.photos import Box, Photo
from data_shards.errors import InputError
from lightning_modules.detection.drawing import side_by_side
from lightning_modules.detection.matching import Matches
from lightning_modules.detection.scoring import detect
from lightning_modules.hardware.devices import best_device
from lightning_modules.jobs.detection_task import MIN_SCENES, DetectionTask, jackknife_groups
from sweeps.analysis.certainty import RISK
from sweeps.config.model import Detection
from sweeps.evaluation.detection_set import count_validated, open_detection
from sweeps.evaluation.lookup import FoundModel
from sweeps.evaluation.measurement import explaining_failures
from sweeps.evaluation.result import Change, DetectionEvaluation

Found = dict[str, list[Box]]


def evaluate_detection(
    model: FoundModel,
    data: Path,
    options: Mapping[str, Any],
    split: str | None,
    resize: int | None,
    pictures: Path | None,
    progress: Progress,
) -> DetectionEvaluation:
    """`options` are fields of `Detection`. If the model's run used this set, its fields are the defaults."""
    if pictures is not None and pictures.exists() and (pictures.is_file() or any(pictures.iterdir())):
        raise InputError(
            f"{pictures} is not an empty folder, and was left alone. Name another with --pictures."
        )
    used = (model.run.header.sweep.get("detection") if model.run else None) or {}
    inherited = used if used.get("path") == str(data.resolve()) else {}
    try:
        settings = validated(Detection, {**inherited, **options, "path": str(data)})
    except InputError as error:
        raise InputError(f"--{error.field[0]}: {error}") from None
    opened = open_detection(settings, progress)
    split = split or ("test" if inherited and opened.splits["test"] else "all")
    opened.check_objects(split)
    task, groups = opened.task, jackknife_groups(opened.splits[split])
    photos = sorted(opened.photos(split), key=lambda photo: photo.path)
    with explaining_failures():
        before, after = (
            Matches(groups, found, task.confidence)
            for found in _detect(model, task, photos, resize, pictures, progress)
        )
    notes = [*model.notes, *opened.notes]
    if resize:
        notes.append(f"The photos were shrunk to {resize} pixels. Use --resize 0 for full size.")
    if model.run and (seen := count_validated(model.run, photos)):
        notes.append(
            f"{seen} of these photos were validation photos in {model.run.folder}, which may bias the scores."
        )
    if len(groups) == 1:
        notes.append(f"{len(photos)} photo(s) prove little. An interval needs {MIN_SCENES} different photos.")
    hazy, dehazed, counts = before.by_group(), after.by_group(), (before.counts(), after.counts())
    classes = before.by_class(), after.by_class()
    return DetectionEvaluation(
        **after.scores(),
        hazy=before.scores(),
        change={name: _change(hazy[name], dehazed[name]) for name in hazy},
        classes={name: {"hazy": classes[0][name], "dehazed": classes[1][name]} for name in classes[0]},
        split=split,
        photos=len(photos),
        objects=sum(objects for objects, *_ in counts[0].values()),
        detector=settings.detector,
        protocol=opened.record().convention,
        resize=resize,
        model=model.description,
        weights=model.weights,
        pictures=pictures,
        notes=notes,
        images=[
            {"image": photo.path}
            | dict(zip(("objects", "hazy_right", "hazy_wrong"), counts[0][photo.path], strict=True))
            | dict(zip(("right", "wrong"), counts[1][photo.path][1:], strict=True))
            for photo in photos
        ],
    )


def _detect(
    model: FoundModel,
    task: DetectionTask,
    photos: Sequence[Photo],
    resize: int | None,
    pictures: Path | None,
    progress: Progress,
) -> tuple[Found, Found]:
    device = best_device()
    sides = (detect(dehazer, task, photos, resize, device) for dehazer in (None, model.dehazer.to(device)))
    before, after = {}, {}
    for photo, hazy, dehazed in zip(photos, *sides, strict=True):
        before[photo.path], after[photo.path] = hazy.boxes, dehazed.boxes
        if pictures is not None:
            path = pictures / f"{photo.path.replace('/', '-')}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, durable=False) as file:
                side_by_side(hazy, dehazed, photo.boxes, task.confidence).save(file, "JPEG", quality=90)
        progress("Detecting", len(after), len(photos))
    return before, after


def _change(before: list[float], after: list[float]) -> Change:
    gains = [later - earlier for earlier, later in zip(before, after, strict=True)]
    if len(gains) < 2:
        return Change(value=gains[0])
    reach = stdtrit(len(gains) - 1, 1 - RISK / 2) * stdev(gains) / math.sqrt(len(gains))
    return Change(value=fmean(gains), low=fmean(gains) - reach, high=fmean(gains) + reach)
