"""Reading every image once, to prove it sound and to learn its size and hashes."""

import hashlib
import statistics
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import cv2

from data_shards.errors import InputError
from data_shards.images import Image, centre_crop, decode
from data_shards.ingest.files import Files
from data_shards.ingest.layout import Candidate, Layout
from data_shards.ingest.names import some
from data_shards.overlap import SAME_PHOTO_BITS, Thumbnail, hash_distance, perceptual_hash, thumbnail
from data_shards.progress import Progress
from data_shards.workers import in_parallel

WIDEST_BORDER = 16
_UNRELATED_BITS = 104  # Two different scenes differ in about 128 bits of their hashes, give or take 8.


class Facts(NamedTuple):
    path: str
    length: int
    height: int
    width: int
    sha256: str
    perceptual_hash: str


class SoundPair(NamedTuple):
    candidate: Candidate
    hazy: Facts
    clear: Facts
    contrast_falls: bool


def examine(files: Files, layout: Layout, progress: Progress) -> list[SoundPair]:
    """The sound pairs in path order. The others join the layout's problems."""
    by_clear = defaultdict(list)
    for candidate in layout.candidates:
        by_clear[candidate.clear].append(candidate)
    jobs, sound, done = list(by_clear.values()), [], 0
    with in_parallel(partial(_examine_photo, files), jobs) as outcomes:
        for job, (pairs, problems) in zip(jobs, outcomes, strict=True):
            sound += pairs
            layout.problems |= problems
            done += len(job)
            progress("Checking images", done, len(layout.candidates))
    return sorted(sound, key=lambda pair: pair.hazy.path)


def remarks(pairs: list[SoundPair]) -> list[str]:
    """What the user should know about pairs that passed."""
    notes = []
    if cropped := dict.fromkeys(pair.clear.path for pair in pairs if pair.clear.width != pair.hazy.width):
        notes.append(f"Clear images with a border are centre-cropped to their hazy image: {some(cropped)}.")
    # Thick haze can leave a true pair with nothing in common, so a few such pairs count only among thin haze.
    distances = [hash_distance(pair.hazy.perceptual_hash, pair.clear.perceptual_hash) for pair in pairs]
    unlike = [pair for pair, distance in zip(pairs, distances, strict=True) if distance > _UNRELATED_BITS]
    if unlike and (4 * len(unlike) > len(pairs) or statistics.median(distances) <= SAME_PHOTO_BITS):
        named = some(f"{pair.hazy.path} with {pair.clear.path}" for pair in unlike)
        notes.append(
            f"Warning: {len(unlike)} of {len(pairs)} pairs seem to show two different scenes: {named}. "
            "Look at them before training."
        )
    if 4 * sum(pair.contrast_falls for pair in pairs) < len(pairs):
        notes.append("Warning: most hazy images have more contrast than the clear. Are the sides swapped?")
    return notes


def _examine_photo(files: Files, candidates: list[Candidate]) -> tuple[list[SoundPair], dict[str, str]]:
    """One clear image and its hazy versions."""
    problems = {}

    def read(path: str) -> tuple[Image, Facts] | None:
        try:
            data = files[path].read()
            image = decode(data)
        except InputError as error:
            problems[path] = str(error)
            return None
        return image, Facts(
            path, len(data), image.shape[0], image.shape[1], hashlib.sha256(data).hexdigest(), ""
        )

    pairs = []
    clear_read = read(candidates[0].clear)
    for candidate in candidates:
        hazy_read = read(candidate.hazy)
        if hazy_read and clear_read:
            try:
                pairs.append(_compared(candidate, *hazy_read, *clear_read))
            except InputError as error:
                problems[candidate.hazy] = str(error)
    return pairs, problems


def _compared(
    candidate: Candidate, hazy: Image, hazy_facts: Facts, clear: Image, clear_facts: Facts
) -> SoundPair:
    hazy_small = thumbnail(hazy)
    if hazy.shape != clear.shape and not _has_border(clear, hazy, hazy_small):
        sizes = [f"{facts.width}x{facts.height}" for facts in (hazy_facts, clear_facts)]
        raise InputError(f"it is {sizes[0]}, but {candidate.clear} is {sizes[1]}")
    clear_small = thumbnail(centre_crop(clear, *hazy.shape[:2]))
    # Within a grey level, so that a copy saved in another format is caught too.
    if cv2.norm(hazy_small, clear_small, cv2.NORM_L1) < hazy_small.size:
        raise InputError(f"its ground truth {candidate.clear} is a copy of it")
    return SoundPair(
        candidate,
        hazy_facts._replace(perceptual_hash=perceptual_hash(hazy_small)),
        clear_facts._replace(perceptual_hash=perceptual_hash(clear_small)),
        bool(cv2.meanStdDev(hazy_small)[1] <= cv2.meanStdDev(clear_small)[1]),
    )


def _has_border(clear: Image, hazy: Image, hazy_small: Thumbnail) -> bool:
    """Whether the clear image is larger by an even frame, as in SOTS indoor, rather than by its scale."""
    extra = clear.shape[0] - hazy.shape[0]
    if extra != clear.shape[1] - hazy.shape[1] or extra % 2 or not 0 < extra <= 2 * WIDEST_BORDER:
        return False
    as_cropped, as_resized = (
        cv2.matchTemplate(thumbnail(view), hazy_small, cv2.TM_CCOEFF_NORMED).item()
        for view in (centre_crop(clear, *hazy.shape[:2]), clear)
    )
    return bool(as_resized <= max(as_cropped, 0.5))
