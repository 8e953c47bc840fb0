"""Image files as arrays."""

import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from data_shards.errors import InputError

Image = NDArray[np.uint8]
"""Height x width x 3, RGB."""

MAX_PIXELS = 64_000_000
SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"})

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")
_TOO_LARGE = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
_PNG_CHUNKS_NEEDED = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"eXIf")

# Pillow warns of odd metadata, which changes no pixel, and of sizes that are refused here anyway.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)$")


def decode(data: bytes) -> Image:
    """An upright 8-bit RGB image from a file's bytes. Alpha is dropped, and 16 bits keep their high byte."""
    with _opened(data) as picture:
        if picture.format == "PNG":
            return _decode_png(data)
        PIL.ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode == "F":
            raise InputError("it holds floating-point pixels, whose range is unknown")
        if picture.mode.startswith("I"):
            grey = (np.asarray(picture) >> 8).astype(np.uint8)
            return np.dstack([grey] * 3)
        return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def decode_depth(data: bytes) -> NDArray[np.float32]:
    """One upright channel at the file's own precision."""
    with _opened(data) as picture:
        return np.array(PIL.ImageOps.exif_transpose(picture).convert("F"))


def encode_png(image: Image) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def centre_crop(image: Image, height: int, width: int) -> Image:
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    return image[top : top + height, left : left + width]


def shrink(image: Image, height: int, width: int) -> Image:
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


@contextmanager
def _opened(data: bytes) -> Iterator[PIL.Image.Image]:
    """The file with only its header read. Any failure to read the rest becomes an `InputError`."""
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise InputError(_TOO_LARGE)
            yield picture
    except PIL.Image.DecompressionBombError:
        raise InputError(_TOO_LARGE) from None
    except PIL.UnidentifiedImageError:
        raise InputError("it is not a readable image") from None
    except (OSError, SyntaxError, ValueError, struct.error, cv2.error):
        raise InputError("it is truncated or damaged") from None


def _decode_png(data: bytes) -> Image:
    """OpenCV is faster than Pillow here, but prints complaints, so it gets only sound and needed chunks."""
    view, position, kind = memoryview(data), 8, b""
    chunks = [view[:position]]
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, position)
        end = position + 8 + length
        if kind in _PNG_CHUNKS_NEEDED:
            if (zlib.crc32(view[position + 4 : end]),) != struct.unpack_from(">I", data, end):
                raise ValueError("wrong checksum")
            chunks.append(view[position : end + 4])
        position = end + 4
    if sum(map(len, chunks)) < len(data):
        data = b"".join(chunks)
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise ValueError("wrong pixel data")
    return np.asarray(image, np.uint8)
