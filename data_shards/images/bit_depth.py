"""Images with more than 8 bits per value, and the range of values that they really use.

A camera's 12-bit values in a 16-bit file reach only 4095, and no header says so.
"""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from data_shards.errors import InputError
from data_shards.images.decoding import Image, Values, decode, decode_deep

UNIT_RANGE = 0
"""Stands in for the bit depth of floating-point values between 0 and 1."""

_HIGH_DYNAMIC_RANGE = 1  # Floating-point values too large for 0 to 1, and too small for 0 to 255.
_OVERSHOOT = 0.25  # Resampling pushes floating-point values a little past black and white.
_MAX_CLIPPED_SHARE = 0.01


def bits_used(values: Values) -> int:
    """The smallest usual bit depth (8, 10, 12 and so on) that holds these values, or `UNIT_RANGE`."""
    if values.dtype.kind == "f":
        peak = float(np.nan_to_num(values, posinf=0).max()) / (1 + _OVERSHOOT)
        return UNIT_RANGE if peak <= 1 else _HIGH_DYNAMIC_RANGE if peak < 50 else _usual_depth(int(peak))
    return min(_usual_depth(int(values.max())), np.iinfo(values.dtype).max.bit_length())


def _usual_depth(peak: int) -> int:
    return max(8, 2 * math.ceil(peak.bit_length() / 2))


def shared_depth(depths: Mapping[str, int]) -> int:
    """The bit depth of a dataset, given `bits_used` for each of its files by path.

    Dark images use fewer bits than the rest, so the largest depth is used if most files are close to it.
    """
    deepest = max(depths, key=depths.__getitem__)
    bits = depths[deepest]
    if bits == _HIGH_DYNAMIC_RANGE:
        raise InputError(
            f"{deepest} holds floating-point values well above 1, so its white level is unknown. "
            "Scale or tone-map the images to the range 0 to 1."
        )
    lower = [path for path in depths if depths[path] < bits]
    if 2 * len(lower) >= len(depths) or 10 * len(nearly_black(depths, bits)) > len(depths):
        usual = Counter(depths[path] for path in lower).most_common(1)[0][0]
        example = next(path for path in lower if depths[path] == usual)
        raise InputError(
            f"the bit depth is unclear: {deepest} holds {describe_depth(bits)}, but {len(lower)} of "
            f"{len(depths)} images hold less, such as {example} with {describe_depth(usual)}. If all have "
            "one bit depth, give it with `hazesweep shard --bit-depth` (bit_depth in a sweep file). "
            "Otherwise convert them to one.",
            ("bit_depth",),
        )
    return bits


def nearly_black(depths: Mapping[str, int], bits: int) -> list[str]:
    """Return the files that use at most a sixteenth of the range of this bit depth."""
    return [path for path, used in depths.items() if (6 if used == _HIGH_DYNAMIC_RANGE else used) <= bits - 4]


def describe_depth(bits: int) -> str:
    floats = {UNIT_RANGE: "from 0 to 1", _HIGH_DYNAMIC_RANGE: "a little above 1"}
    return f"floating-point values {floats[bits]}" if bits in floats else f"{bits}-bit values"


def to_8_bits(values: Values, bits: int) -> Image:
    """Scale values of this bit depth to 0-255. A few outside the range, such as hot pixels, are clipped."""
    white = 1 if bits == UNIT_RANGE else 2**bits - 1
    is_float = values.dtype.kind == "f"
    if is_float and not np.isfinite(values).all():
        raise InputError("it holds pixels that are NaN or infinite")
    margin = _OVERSHOOT * white if is_float else 0
    if np.mean((values < -margin) | (values > white + margin)) > _MAX_CLIPPED_SHARE:
        raise InputError(
            f"its pixels run from {values.min():g} to {values.max():g}, "
            f"which does not fit {describe_depth(bits)}"
        )
    scaled = np.rint(values.astype(np.float32) * (255 / white)) if is_float else values >> (bits - 8)
    return np.asarray(np.clip(scaled, 0, 255), np.uint8)


def decode_photo(data: bytes) -> Image:
    """Decode a single photo. Raise `InputError` if its values leave its bit depth unclear."""
    if (values := decode_deep(data)) is None:
        return decode(data)
    bits = bits_used(values)
    full = UNIT_RANGE if values.dtype.kind == "f" else np.iinfo(values.dtype).max.bit_length()
    if bits != full and values.any():
        raise InputError(
            f"its {values.dtype} pixels reach {values.max():g}, so it seems to hold {describe_depth(bits)}. "
            "Convert it to a bit depth of 8, to the full 16-bit range, or to floats from 0 to 1"
        )
    return to_8_bits(values, full)
