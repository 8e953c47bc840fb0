"""Splits a detection dataset into validation and test scenes. Nothing is trained on it."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from data_shards.detection.photos import Photo, Scene
from data_shards.errors import InputError
from data_shards.storage.overlap import same_photos

MAX_VAL, MAX_TEST = 200, 1000
"""Default numbers of scenes. The detector runs on the validation photos in every trial."""


def group_scenes(photos: Sequence[Photo]) -> list[Scene]:
    """Group copies of a photo, and order the scenes by content hash so that no path affects a split."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and most sweeps have no detector.

    same = DisjointSet(photo.perceptual_hash for photo in photos)
    for first, second in same_photos([photo.perceptual_hash for photo in photos]):
        same.merge(first, second)
    scenes = defaultdict(list)
    for photo in sorted(photos, key=lambda photo: hashlib.sha256(photo.sha256.encode()).digest()):
        scenes[same[photo.perceptual_hash]].append(photo)
    return list(scenes.values())


def split_scenes(scenes: list[Scene], val: int | None, test: int | None) -> dict[str, list[Scene]]:
    """Take `val` scenes from the start and `test` from the end, so that raising `val` keeps the test set."""
    if val is None:
        val = min(MAX_VAL, max(1, (len(scenes) + 1) // 2 if test is None else len(scenes) - test))
    if val + (test or 0) > len(scenes):
        raise InputError(f"the set has only {len(scenes):,} scene(s). Lower `val` or `test`.")
    if test is None:
        test = min(MAX_TEST, len(scenes) - val)
    return {"val": scenes[:val], "test": scenes[len(scenes) - test :]}
