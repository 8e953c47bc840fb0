"""Converts files with more than 8 bits per value to 8 bits, by the range that their dataset uses."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from data_shards.errors import InputError
from data_shards.images.bit_depth import UNIT_RANGE, describe_depth, nearly_black, shared_depth, to_8_bits
from data_shards.images.decoding import decode, decode_deep, encode_png
from data_shards.ingest.files import File, Files
from data_shards.ingest.names import some


class DeepFile(NamedTuple):
    number_type: str
    bits_used: int
    sha256: str


def convert(files: Files, deep: Mapping[str, DeepFile], bit_depth: int | None) -> list[str]:
    """Make each of the `deep` files read as an 8-bit image, and return notes for the user."""
    by_type: dict[str, dict[str, int]] = defaultdict(dict)
    for path in sorted(deep):
        by_type[deep[path].number_type][path] = deep[path].bits_used
    notes = []
    for number_type, depths in by_type.items():
        if bit_depth is None or max(depths.values()) == UNIT_RANGE:
            bits = shared_depth(depths)
            if black := nearly_black(depths, bits):
                notes.append(f"Warning: {some(black)} are nearly black as {describe_depth(bits)}.")
        else:
            bits = min(bit_depth, 8 * np.dtype(number_type).itemsize)
        notes.append(
            f"Read {len(depths)} {number_type} images as {describe_depth(bits)}, scaled to 8 bits. "
            "--bit-depth sets another range."
        )
        for path in depths:
            files[path] = files[path]._replace(load=partial(_as_8_bits, files[path], bits))
    return notes


def _as_8_bits(file: File, bits: int) -> bytes:
    data = file.read()
    if (values := decode_deep(data)) is None:
        raise InputError("it changed after it was listed")
    image = to_8_bits(values, bits)
    with suppress(InputError):
        if np.array_equal(decode(data), image):
            return data  # A full-range 16-bit file is read correctly as it is, so the shard keeps its bytes.
    return encode_png(image)
