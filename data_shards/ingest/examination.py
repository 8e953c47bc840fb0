"""Decodes every image once, to check it, record its size and hashes, and convert it to 8 bits if needed."""

import hashlib
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from data_shards.common.progress import Progress
from data_shards.common.workers import in_parallel
from data_shards.errors import InputError
from data_shards.images import bit_depth
from data_shards.images.decoding import Image, centre_crop, decode, decode_deep, encode_png
from data_shards.ingest.files import File, Files
from data_shards.ingest.layout import Candidate, Layout
from data_shards.ingest.likeness import UNRELATED_BITS, Small, looks_like_map
from data_shards.ingest.names import some
from data_shards.storage.overlap import SAME_PHOTO_BITS, Thumbnail, hash_distance, perceptual_hash, thumbnail

WIDEST_BORDER = 16


class ImageInfo(NamedTuple):
    path: str
    length: int
    height: int
    width: int
    sha256: str
    perceptual_hash: str
    file_sha256: str
    """The hash of the original file if it was converted to 8 bits, and otherwise empty."""


class ValidPair(NamedTuple):
    candidate: Candidate
    hazy: ImageInfo
    clear: ImageInfo
    contrast_falls: bool
    clear_is_map: bool
    clear_thumbnail: Small

    @property
    def sides(self) -> dict[str, ImageInfo]:
        """The images to store. A hazy photo has no clear one."""
        return {"hazy": self.hazy} if self.clear is self.hazy else {"hazy": self.hazy, "clear": self.clear}


class DeepFile(NamedTuple):
    number_type: str
    bits_used: int
    sha256: str


def convert(files: Files, deep: Mapping[str, DeepFile], given_depth: int | None) -> list[str]:
    """Make each of the `deep` files read as an 8-bit image, and return notes for the user."""
    by_type: dict[str, dict[str, int]] = defaultdict(dict)
    for path in sorted(deep):
        by_type[deep[path].number_type][path] = deep[path].bits_used
    notes = []
    for number_type, depths in by_type.items():
        if given_depth is None or max(depths.values()) == bit_depth.UNIT_RANGE:
            bits = bit_depth.shared_depth(depths)
            if black := bit_depth.nearly_black(depths, bits):
                notes.append(f"Warning: {some(black)} are nearly black as {bit_depth.describe_depth(bits)}.")
        else:
            bits = min(given_depth, 8 * np.dtype(number_type).itemsize)
        notes.append(
            f"Read {len(depths)} {number_type} images as {bit_depth.describe_depth(bits)}, scaled to 8 bits. "
            "--bit-depth sets another range."
        )
        for path in depths:
            files[path] = files[path]._replace(load=partial(_as_8_bits, files[path], bits))
    return notes


def _as_8_bits(file: File, bits: int) -> bytes:
    data = file.read()
    if (values := decode_deep(data)) is None:
        raise InputError("it changed after it was listed")
    image = bit_depth.to_8_bits(values, bits)
    with suppress(InputError):
        if np.array_equal(decode(data), image):
            return data  # A full-range 16-bit file is read correctly as it is, so the shard keeps its bytes.
    return encode_png(image)


def examine(
    files: Files, layout: Layout, progress: Progress, given_depth: int | None, high_byte: bool = False
) -> list[ValidPair]:
    """Return the valid pairs in path order, and add the others to the layout's problems.

    Files with over 8 bits per value are replaced in `files` by 8-bit conversions. With `high_byte`, they are
    read as version 0.1.0 read them.
    """
    by_clear = defaultdict(list)
    for candidate in layout.candidates:
        by_clear[candidate.clear].append(candidate)
    valid: list[ValidPair] = []
    deep: dict[str, DeepFile] = {}

    def check(jobs: list[list[Candidate]], read: Callable[[str], tuple[Image, ImageInfo] | None]) -> None:
        done, total = 0, sum(map(len, jobs))
        with in_parallel(
            partial(_examine_photo if layout.is_paired else _examine_alone, read), jobs
        ) as outcomes:
            for job, (pairs, problems) in zip(jobs, outcomes, strict=True):
                valid.extend(pairs)
                layout.problems |= problems
                done += len(job)
                progress("Checking images", done, total)

    def read(path: str, defer_deep: bool) -> tuple[Image, ImageInfo] | None:
        data = files[path].read()
        sha256 = hashlib.sha256(data).hexdigest()
        if defer_deep and (values := decode_deep(data)) is not None:
            deep[path] = DeepFile(values.dtype.name, bit_depth.bits_used(values), sha256)
            return None
        image = decode(data)
        original = deep[path].sha256 if path in deep and deep[path].sha256 != sha256 else ""
        return image, ImageInfo(path, len(data), image.shape[0], image.shape[1], sha256, "", original)

    # The range of deep files is known only once all have been seen, so their pairs take a second pass.
    check(list(by_clear.values()), partial(read, defer_deep=not high_byte))
    layout.notes += convert(files, deep, given_depth)
    waiting = [[pair for pair in job if deep.keys() & {pair.hazy, pair.clear}] for job in by_clear.values()]
    for job in filter(None, waiting):
        for pair in job:
            layout.problems.pop(pair.hazy, None)  # Synthetic haze could not be made before the conversion.
    check(list(filter(None, waiting)), partial(read, defer_deep=False))
    return sorted(valid, key=lambda pair: pair.hazy.path)


def wrong_pairs(pairs: list[ValidPair]) -> tuple[int, str]:
    """Count the pairs that seem not to show one scene hazy and clear, and describe them for a message."""
    # Thick haze can leave a true pair with nothing in common, so a few such pairs count only among thin haze.
    distances = [hash_distance(pair.hazy.perceptual_hash, pair.clear.perceptual_hash) for pair in pairs]
    wrong = [pair for pair, distance in zip(pairs, distances, strict=True) if distance > UNRELATED_BITS]
    fault = "show two different scenes"
    if not (4 * len(wrong) > len(pairs) or statistics.median(distances) <= SAME_PHOTO_BITS):
        wrong = []
    if 2 * len(maps := [pair for pair in pairs if pair.clear_is_map]) > len(pairs) and not wrong:
        wrong, fault = maps, "have a grey image, a depth map or a label map as their clear side"
    named = some(f"{pair.hazy.path} with {pair.clear.path}" for pair in wrong)
    return len(wrong), f"{len(wrong)} of {len(pairs)} pairs seem to {fault}: {named}"


def remarks(pairs: list[ValidPair]) -> list[str]:
    """Return notes and warnings about the valid pairs."""
    notes = []
    if cropped := dict.fromkeys(pair.clear.path for pair in pairs if pair.clear.width != pair.hazy.width):
        notes.append(f"Clear images with a border are centre-cropped to their hazy image: {some(cropped)}.")
    count, fault = wrong_pairs(pairs)
    if count:
        notes.append(f"Warning: {fault}. Look at them before training.")
    if 4 * sum(pair.contrast_falls for pair in pairs) < len(pairs):
        notes.append("Warning: most hazy images have more contrast than the clear. Are the sides swapped?")
    return notes


def _examine_photo(
    read_file: Callable[[str], tuple[Image, ImageInfo] | None], candidates: list[Candidate]
) -> tuple[list[ValidPair], dict[str, str]]:
    """Check one clear image and its hazy versions. Return the valid pairs and the problems."""
    problems = {}

    def read(path: str) -> tuple[Image, ImageInfo] | None:
        try:
            return read_file(path)
        except InputError as error:
            problems[path] = str(error)
            return None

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


def _examine_alone(
    read_file: Callable[[str], tuple[Image, ImageInfo] | None], candidates: list[Candidate]
) -> tuple[list[ValidPair], dict[str, str]]:
    """Check one hazy photo, which stands in for its own clear side."""
    [candidate] = candidates
    try:
        found = read_file(candidate.hazy)
    except InputError as error:
        return [], {candidate.hazy: str(error)}
    if found is None:
        return [], {}
    small = thumbnail(found[0])
    info = found[1]._replace(perceptual_hash=perceptual_hash(small))
    return [ValidPair(candidate, info, info, True, False, np.rint(small).astype(np.uint8))], {}


def _compared(
    candidate: Candidate, hazy: Image, hazy_info: ImageInfo, clear: Image, clear_info: ImageInfo
) -> ValidPair:
    hazy_small = thumbnail(hazy)
    if hazy.shape != clear.shape and not _has_border(clear, hazy, hazy_small):
        sizes = [f"{info.width}x{info.height}" for info in (hazy_info, clear_info)]
        raise InputError(f"it is {sizes[0]}, but {candidate.clear} is {sizes[1]}")
    clear_small = thumbnail(centre_crop(clear, *hazy.shape[:2]))
    # Within a grey level, so that a copy saved in another format is caught too.
    if cv2.norm(hazy_small, clear_small, cv2.NORM_L1) < hazy_small.size:
        raise InputError(f"its ground truth {candidate.clear} is a copy of it")
    return ValidPair(
        candidate,
        hazy_info._replace(perceptual_hash=perceptual_hash(hazy_small)),
        clear_info._replace(perceptual_hash=perceptual_hash(clear_small)),
        bool(cv2.meanStdDev(hazy_small)[1] <= cv2.meanStdDev(clear_small)[1]),
        looks_like_map(clear) and not looks_like_map(hazy),
        np.rint(clear_small).astype(np.uint8),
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
