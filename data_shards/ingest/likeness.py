"""Compares images by content, to find frames of one clip, tiles of one photo and wrong pairs."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from data_shards.images.bit_depth import bits_used, to_8_bits
from data_shards.images.decoding import Image, decode, decode_deep
from data_shards.storage.overlap import Thumbnail, perceptual_hash, thumbnail

Small = NDArray[np.uint8]
"""A thumbnail stored as bytes, which takes a quarter of the memory."""

_SIDE, _PADDED = 64, 96
_SHIFTS = np.fft.fftfreq(_PADDED, 1 / _PADDED).astype(int)
_SHARED_PIXELS = np.outer(_SIDE - abs(_SHIFTS), _SIDE - abs(_SHIFTS))
_SHIFT_WEIGHTS = np.where(_SHARED_PIXELS > _SIDE**2 / 2, _SHARED_PIXELS**-0.5, 0).astype(np.float32)
_MIN_CORRELATION = 0.5
_MIN_STANDARD_ERRORS = 6.0
_LOOKALIKES = 3
_MIN_LOOKALIKE_CORRELATION = 0.6
_MAX_SEAM_MISMATCH = 0.55
UNRELATED_BITS = 104
"""Two different scenes differ in about 128 bits of their hashes, give or take 8."""

_PALETTE_COLOURS = 256
_MIN_MAP_CONTRAST = 20


def overlaps(first: Small, second: Small) -> bool:
    """Whether the two show the same detail over at least half their area, after any shift."""
    details = _detail(first), _detail(second)
    spectra = [np.fft.rfft2(detail, (_PADDED, _PADDED)) for detail in details]
    cross = np.fft.irfft2(spectra[0] * spectra[1].conj())
    down, right = _SHIFTS[list(np.unravel_index(np.argmax(cross * _SHIFT_WEIGHTS), cross.shape))]
    one, other = _shifted(details[0], down, right), _shifted(details[1], -down, -right)
    correlation = float((one * other).sum() / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-6))
    if correlation < _MIN_CORRELATION:
        return False
    # Smooth images correlate by chance. Bartlett's formula gives the standard error of that.
    energies = float(np.square(details[0]).sum() * np.square(details[1]).sum())
    standard_error = math.sqrt(float(np.square(cross).sum()) / energies / one.size)
    return math.atanh(min(correlation, 0.999)) > _MIN_STANDARD_ERRORS * standard_error


def adjoins(first: Small, second: Small) -> bool:
    """Whether `second` continues `first` to the right or below, as the next tile of a photo does."""
    for one, other in ((first, second), (first.T, second.T)):
        inner, edge, across = (line.astype(np.float32) for line in (one[-5], one[-1], other[0]))
        # The step across the seam must be small beside the variation both along the edge and towards it.
        step, along = np.abs(edge - across).mean(), min(edge.std(), across.std())
        slopes = np.diff(edge), np.diff(across)
        same_detail = np.abs(slopes[0] - slopes[1]).sum() < _MAX_SEAM_MISMATCH * np.abs(slopes).sum()
        if same_detail and step < 0.7 * along and step < 1.5 * np.abs(edge - inner).mean():
            return True
    return False


def lookalikes(images: Sequence[Small], every: int = 1) -> Iterator[tuple[int, int]]:
    """For each `every`-th image, yield its index with the indices of its few most similar images."""
    coarse = np.stack([cv2.resize(image, (12, 12), interpolation=cv2.INTER_AREA) for image in images])
    centred = coarse - coarse.mean(axis=2, keepdims=True, dtype=np.float32)  # Most photos have a bright sky.
    vectors = centred.reshape(len(images), -1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
    asked = range(0, len(images), every)
    for batch in (asked[start : start + 256] for start in range(0, len(asked), 256)):
        for index, row in zip(batch, vectors[batch] @ vectors.T, strict=True):
            row[index] = 0
            alike = np.flatnonzero(row > _MIN_LOOKALIKE_CORRELATION)
            yield from ((index, int(other)) for other in alike[np.argsort(-row[alike])[:_LOOKALIKES]])


def _detail(image: Small) -> Thumbnail:
    """Return contrast-normalised edges, without the horizontal and vertical lines that many photos share."""
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.5)
    edges = np.asarray(smooth - cv2.GaussianBlur(smooth, (0, 0), 3), np.float32)
    edges -= edges.mean(axis=0)
    edges -= edges.mean(axis=1, keepdims=True)
    return np.asarray(edges / np.sqrt(cv2.GaussianBlur(edges * edges, (0, 0), 4) + 1), np.float32)


def _shifted(image: Thumbnail, down: int, right: int) -> Thumbnail:
    return image[max(down, 0) : _SIDE + min(down, 0), max(right, 0) : _SIDE + min(right, 0)]


class Preview(NamedTuple):
    perceptual_hash: str
    is_map: bool


def preview(data: bytes) -> Preview:
    """Hash and classify one file, before the bit depth of its dataset is known."""
    values = decode_deep(data)
    image = decode(data) if values is None else to_8_bits(values, bits_used(values))
    return Preview(perceptual_hash(thumbnail(image)), looks_like_map(image))


def looks_like_map(image: Image) -> bool:
    """Whether it is grey, as depth and radar are, or has the few strong colours of a label map."""
    pixels = image[:: 1 + image.shape[0] // 64, :: 1 + image.shape[1] // 64].reshape(-1, 3).astype(np.int32)
    if (pixels == pixels[:, :1]).all():
        return True
    colours = len(np.unique(pixels @ np.array([1 << 16, 1 << 8, 1], np.int32)))
    contrast = float(pixels.std(axis=0).max())
    return colours <= min(_PALETTE_COLOURS, len(pixels) // 4) and contrast > _MIN_MAP_CONTRAST
