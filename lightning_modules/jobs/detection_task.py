"""What scoring by a detector needs, as plain data. Imports no torch."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from data_shards.detection.photos import Photo, Scene

DETECTION = "detection"
"""Stands where a source's name does, among a job's scores."""
DETECTION_METRICS = ("map50", "map50_95", "precision", "recall", "f1")
MIN_SCENES = 10
"""With fewer, these scores move in jumps, and no interval is given."""
MAX_GROUPS = 30

Group = list[Photo]


def deal(scenes: Sequence[Scene]) -> list[Group]:
    """The groups that the jackknife leaves out in turn. A single one shows no noise, and so no winner."""
    count = min(len(scenes), MAX_GROUPS if len(scenes) >= MIN_SCENES else 1)
    return [[photo for scene in scenes[start::count] for photo in scene] for start in range(count)]


class DetectionTask(BaseModel):
    folder: Path
    detector: str
    weights: str
    """Identifies the detector's weights."""
    classes: dict[str, str]
    """The class that each of the detector's labels stands for. The photos' boxes are named so already."""
    confidence: float
    splits: dict[str, list[Group]]
    is_objective: bool = False
