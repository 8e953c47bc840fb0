"""Hazy photos with no ground truth: which files they are, and whether they look hazy."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from data_shards.errors import InputError
from data_shards.images.decoding import decode
from data_shards.ingest.files import Files, images_among, open_files, suffix
from data_shards.ingest.layout import Candidate, Layout
from data_shards.ingest.names import side_of
from data_shards.ingest.options import DEFAULTS, ShardOptions
from data_shards.ingest.sides import by_folder, describe, find_sides

_SAMPLED_PHOTOS = 15
# On NH-HAZE, Dense-Haze, SOTS and RTTS, the median veil is under 10 for clear sets, and over 50 for hazy.
_CLEAR_VEIL, _HAZY_VEIL = 15, 35


def is_album(location: str) -> bool:
    """Whether this is one folder or zip of images, and neither its name nor theirs says that any is clear."""
    path = Path(location)
    if not (path.is_dir() or (path.is_file() and suffix(path.name) == ".zip")):
        return False
    with open_files(path) as files:
        images = images_among(files)
    if len(by_folder(images)) != 1 or any(
        side_of(name) == "clear" for name in [path.resolve().name, *images]
    ):
        return False
    # Beside `01_hazy.png`, `01.png` is a clear image, though no word says so.
    return not find_sides(images, DEFAULTS)["clear"]


def find_hazy_photos(files: Files, options: ShardOptions) -> Layout:
    """List the hazy photos. Each stands in for its own clear side, so scenes are found as for pairs."""
    images = images_among(files)
    sides = find_sides(images, options)
    photos = sides["hazy"]
    # In a paired dataset, use the hazy side. In an album, a photo need not say that it is hazy.
    if not options.hazy and (len(photos) <= len(sides[None]) or not sides["clear"]):
        photos = sorted([*photos, *sides[None]])
    if not photos:
        raise InputError(
            f"every name says that its image is clear, or no photo. Found: {describe(images)}. "
            "If some are hazy photos, name them with --hazy."
        )
    layout = Layout([Candidate(path, path) for path in photos], is_paired=False)
    layout.notes.append(f"These are hazy photos with no ground truth: {describe(photos)}. They never train.")
    if unused := sorted({*images} - {*photos}):
        layout.notes.append(
            f"Warning: left out images whose names do not suggest hazy photos, such as {unused[0]}: "
            f"{describe(unused)}. --hazy chooses others."
        )
    return layout


def doubt_of_side(files: Files, photos: Sequence[str], are_hazy: bool) -> list[str]:
    """A warning if photos that are taken for hazy ones look clear, or the reverse."""
    sample = photos[:: -(-len(photos) // _SAMPLED_PHOTOS)]
    veil = statistics.median(_veil(files[path].read()) for path in sample)
    if are_hazy and veil < _CLEAR_VEIL:
        return [
            "Warning: these are taken for hazy photos, but most have deep shadows, as clear photos do. If "
            "they are clear, use --haze (haze in a sweep file), which makes pairs of them."
        ]
    if not are_hazy and veil > _HAZY_VEIL:
        return [
            "Warning: these are taken for clear photos, but most have no deep shadows, as in haze. If they "
            "are hazy, use --hazy-only (hazy_only in a sweep file), or a model will learn to keep their haze."
        ]
    return []


def _veil(data: bytes) -> float:
    """The grey level of the darkest twentieth of the dark channel. Haze lifts it, and a sky does not."""
    small = cv2.resize(decode(data), (256, 256), interpolation=cv2.INTER_NEAREST)
    return float(np.percentile(cv2.erode(small.min(2), np.ones((7, 7), np.uint8)), 5))
