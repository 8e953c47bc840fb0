import io
import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest

from data_shards.errors import InputError
from data_shards.images.decoding import decode, encode_png
from tests.data_shards.raw_datasets import photo

RGB = photo(0)
GREY = RGB[..., 0]

# pytest resets the filter with which the module silences these.
pytestmark = pytest.mark.filterwarnings("ignore:::PIL.Image", "ignore:::PIL.TiffImagePlugin")


@pytest.fixture(autouse=True)
def no_chatter(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def encoded(image, kind, **options):
    stream = io.BytesIO()
    (PIL.Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(stream, kind, **options)
    return stream.getvalue()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (RGB, RGB),
        (np.dstack([RGB, GREY]), RGB),
        (GREY, np.dstack([GREY] * 3)),
        (np.dstack([GREY, GREY // 2]), np.dstack([GREY] * 3)),
        (GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
    ],
    ids=["colour", "alpha", "grey", "grey with alpha", "16-bit grey"],
)
def test_any_pixel_format_becomes_8_bit_rgb(stored, expected, kind):
    np.testing.assert_array_equal(decode(encoded(stored, kind)), expected, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_colour_keeps_its_high_byte(suffix):
    data = cv2.imencode(suffix, RGB[..., ::-1].astype(np.uint16) * 257)[1].tobytes()
    np.testing.assert_array_equal(decode(data), RGB, strict=True)


def test_a_palette_with_transparency_gives_its_colours():
    palette = PIL.Image.fromarray(RGB).quantize(16)
    np.testing.assert_array_equal(decode(encoded(palette, "PNG", transparency=3)), palette.convert("RGB"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_rotation_is_applied(kind, orientation, turns):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    upright = decode(encoded(RGB, kind, exif=exif))
    np.testing.assert_array_equal(upright, np.rot90(decode(encoded(RGB, kind)), turns))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP", "TIFF"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.97])
def test_a_truncated_file_is_refused(kind, kept):
    data = encoded(RGB, kind)
    with pytest.raises(InputError):
        decode(data[: int(kept * len(data))])


def test_a_flipped_bit_in_a_png_is_refused():
    data = bytearray(encode_png(RGB))
    data[len(data) // 2] ^= 1
    with pytest.raises(InputError, match="damaged"):
        decode(bytes(data))


def test_faulty_png_metadata_is_ignored_quietly():
    data = encode_png(RGB)
    faulty = data[:33] + chunk(b"sRGB", b"\x09") + chunk(b"gAMA", bytes(4)) + data[33:]
    np.testing.assert_array_equal(decode(faulty), RGB)


@pytest.mark.parametrize("side", [8001, 12_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = encode_png(RGB)
    with pytest.raises(InputError, match="64 megapixels"):
        decode(data[:8] + chunk(b"IHDR", struct.pack(">II", side, side) + data[24:29]) + data[33:])
