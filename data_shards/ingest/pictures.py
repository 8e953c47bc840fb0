"""What one picture says about its role: which scene it shows, and whether it is a photo at all."""

from typing import NamedTuple

import numpy as np

from data_shards.images.bit_depth import bits_used, to_8_bits
from data_shards.images.decoding import Image, decode, decode_deep
from data_shards.storage.overlap import perceptual_hash, thumbnail

UNRELATED_BITS = 104
"""Two different scenes differ in about 128 bits of their hashes, give or take 8."""

_PALETTE_COLOURS = 256
_MIN_MAP_CONTRAST = 20


class Glance(NamedTuple):
    perceptual_hash: str
    is_map: bool


def glance(data: bytes) -> Glance:
    """Hash and classify one file, before the bit depth of its dataset is known."""
    values = decode_deep(data)
    image = decode(data) if values is None else to_8_bits(values, bits_used(values))
    return Glance(perceptual_hash(thumbnail(image)), looks_like_map(image))


def looks_like_map(image: Image) -> bool:
    """Whether it is grey, as depth and radar are, or has the few strong colours of a label map."""
    pixels = image[:: 1 + image.shape[0] // 64, :: 1 + image.shape[1] // 64].reshape(-1, 3).astype(np.int32)
    if (pixels == pixels[:, :1]).all():
        return True
    colours = len(np.unique(pixels @ np.array([1 << 16, 1 << 8, 1], np.int32)))
    return colours <= min(_PALETTE_COLOURS, len(pixels) // 4) and pixels.std(axis=0).max() > _MIN_MAP_CONTRAST
