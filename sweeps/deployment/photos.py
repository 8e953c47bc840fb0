"""Reads and writes photos, keeping their colour profile."""

import io
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image

from data_shards.common.files import replacing
from data_shards.errors import InputError
from data_shards.images.bit_depth import decode_photo
from data_shards.images.decoding import Image
from data_shards.ingest.files import File

_SAVING: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "PNG": {"compress_level": 1},
    "WEBP": {"quality": 95},
}
_LONGEST_SIDES = {".webp": 16383, ".jpg": 65500, ".jpeg": 65500}


class Photo(NamedTuple):
    pixels: Image
    profile: bytes | None = None
    """Its ICC colour profile, without which a phone's wide colours would look dull."""


def read_photo(file: File) -> Photo:
    pixels = decode_photo(data := file.read())
    # Pillow cannot open a floating-point or 32-bit colour TIFF, so that loses its profile.
    with suppress(PIL.UnidentifiedImageError), PIL.Image.open(io.BytesIO(data)) as picture:
        return Photo(pixels, picture.info.get("icc_profile") if "RGB" in picture.mode else None)
    return Photo(pixels)


def check_writable(pixels: Image, path: Path) -> None:
    if max(pixels.shape) > (longest := _LONGEST_SIDES.get(path.suffix.lower(), math.inf)):
        raise InputError(f"a {path.suffix} file holds at most {longest:,} pixels a side. End OUT in .png.")


def write_photo(photo: Photo, path: Path) -> None:
    kind = PIL.Image.registered_extensions()[path.suffix.lower()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, durable=False) as file:
        PIL.Image.fromarray(photo.pixels).save(file, kind, icc_profile=photo.profile, **_SAVING.get(kind, {}))
