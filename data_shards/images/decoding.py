"""Decodes image files to arrays, and encodes, crops and shrinks arrays."""

import io
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from data_shards.errors import InputError

Image = NDArray[np.uint8]
"""Height x width x 3, RGB."""
Values = NDArray[Any]
"""Height x width x 3, RGB, in the file's own number type."""

MAX_PIXELS = 64_000_000
SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"})

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")
_TOO_LARGE = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
_PNG_CHUNKS_NEEDED = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"eXIf")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# A smaller maximum in the header states the real range, and Pillow scales by it.
_PPM_OF_16_BITS = re.compile(rb"P[56](?:(?:\s|#[^\n]*\n)+\d+){2}(?:\s|#[^\n]*\n)+65535\s")

# Pillow warns of odd metadata, which changes no pixel, and of sizes that are refused here anyway.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)$")
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # Likewise, of a GeoTIFF's tags.


def decode(data: bytes) -> Image:
    """An upright 8-bit RGB image from a file's bytes. Alpha is dropped, and 16 bits keep their high byte.

    That is right for the images in shards. For any other file, use `bit_depth.decode_photo`.
    """
    with _opened(data) as picture:
        if picture.format == "PNG":
            return _decode_with_opencv(_checked_png(data), cv2.IMREAD_COLOR_RGB)
        PIL.ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode == "F":
            raise InputError("it holds floating-point pixels, whose range is unknown")
        if picture.mode.startswith("I"):
            grey = (np.asarray(picture) >> 8).astype(np.uint8)
            return np.dstack([grey] * 3)
        return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def decode_deep(data: bytes) -> Values | None:
    """Return the upright, unscaled values of a file with over 8 bits per value, and None for any other."""
    if data.startswith(_TIFF_SIGNATURES):
        return _decode_deep_tiff(data)
    is_deep_png = data.startswith(b"\x89PNG") and data[24:25] == b"\x10"
    if not (is_deep_png or _PPM_OF_16_BITS.match(data[:1024])):
        return None
    with _opened(data):
        valid = _checked_png(data) if is_deep_png else data
        return _decode_with_opencv(valid, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)


def decode_depth(data: bytes) -> NDArray[np.float32]:
    """Decode a depth map as one upright channel, at the file's own precision."""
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
    """Open the file lazily. A decoding failure in the block becomes an `InputError`."""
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


def _checked_png(data: bytes) -> bytes:
    """Verify a PNG's chunks and drop unneeded ones, because OpenCV prints warnings about bad chunks."""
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
    return b"".join(chunks) if sum(map(len, chunks)) < len(data) else data


def _decode_with_opencv(data: bytes, flags: int) -> Values:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise ValueError("wrong pixel data")
    return image


def _decode_deep_tiff(data: bytes) -> Values | None:
    """Pillow opens few of these files, and drops the low byte of 16-bit colour."""
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as tiff:
            page = tiff.pages.first
            is_grey_or_rgb = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
            if page.bitspersample <= 8 or not is_grey_or_rgb:
                return None
            if page.imagewidth * page.imagelength > MAX_PIXELS:
                raise InputError(_TOO_LARGE)
            if page.samplesperpixel > 4:
                raise InputError(f"it has {page.samplesperpixel} bands. Save its red, green and blue ones")
            if page.dtype is None or page.dtype.kind not in "uif" or page.imagedepth > 1:
                raise InputError("it holds complex numbers or a 3-D volume instead of a photo")
            # OpenCV silently scrambles separate colour planes, and tifffile alone cannot unpack LZW.
            if page.axes == "SYX" or page.dtype == np.float16:
                if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor > 2:
                    raise InputError(
                        "its colour planes or 16-bit floats are compressed. Save it uncompressed"
                    )
                values = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
            else:
                values = _decode_with_opencv(data, cv2.IMREAD_UNCHANGED)
                values = values[..., 2::-1] if values.ndim == 3 else values
    except (ValueError, IndexError, TypeError, struct.error, zlib.error, cv2.error):
        raise InputError("it is truncated or damaged") from None
    channels = np.atleast_3d(values)
    return channels[..., [0, 1, 2] if channels.shape[2] >= 3 else [0, 0, 0]]
