"""The inputs of scoring with an object detector, as plain data."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from data_shards.detection.photos import Photo, Scene

DETECTION = "detection"
"""The key of the detection scores among a job's scores, in place of a source's name."""
DETECTION_METRICS = ("map50", "map50_95", "precision", "recall", "f1")
MIN_SCENES = 10
"""With fewer scenes the scores are too coarse, and no confidence interval is given."""
MAX_GROUPS = 30

Group = list[Photo]


def jackknife_groups(scenes: Sequence[Scene]) -> list[Group]:
    """Divide the scenes into jackknife groups. Too few scenes make one group, which gives no interval."""
    count = min(len(scenes), MAX_GROUPS if len(scenes) >= MIN_SCENES else 1)
    return [[photo for scene in scenes[start::count] for photo in scene] for start in range(count)]


class DetectionTask(BaseModel):
    folder: Path
    detector: str
    weights: str
    """Identifies the detector's weights."""
    classes: dict[str, str]
    """The class of each of the detector's labels. The photos' boxes already use these class names."""
    confidence: float
    splits: dict[str, list[Group]]
    is_objective: bool = False
