"""Reading and writing photos, beside the network's work."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image

from data_shards.files import replacing
from data_shards.images import Image, decode
from data_shards.ingest.files import File

_SAVING: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "PNG": {"compress_level": 1},
    "WEBP": {"quality": 95},
}


class Photo(NamedTuple):
    pixels: Image
    profile: bytes | None = None
    """Its ICC colour profile, without which a phone's wide colours would look dull."""


def read_photo(file: File) -> Photo:
    pixels = decode(data := file.read())
    with PIL.Image.open(io.BytesIO(data)) as picture:
        return Photo(pixels, picture.info.get("icc_profile") if "RGB" in picture.mode else None)


def write_photo(photo: Photo, path: Path) -> None:
    kind = PIL.Image.registered_extensions()[path.suffix.lower()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, durable=False) as file:
        PIL.Image.fromarray(photo.pixels).save(file, kind, icc_profile=photo.profile, **_SAVING.get(kind, {}))
