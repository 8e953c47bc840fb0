import io

import cv2
import numpy as np
import pytest
import tifffile

from data_shards.errors import InputError
from data_shards.images.bit_depth import decode_photo
from data_shards.ingest.options import Haze
from tests.data_shards.raw_datasets import notes, photo, shard, stored_bytes, stored_image, veiled


def tiff(values, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, photometric="rgb" if values.ndim == 3 else None, **options)
    return stream.getvalue()


def scaled(white, number_type):
    def convert(image):
        values = image / 255 * white
        return (values if np.dtype(number_type).kind == "f" else np.rint(values)).astype(number_type)

    return convert


def by_opencv(suffix, white, number_type="u2"):
    return suffix, lambda image: cv2.imencode(suffix, scaled(white, number_type)(image)[..., ::-1])[
        1
    ].tobytes()


def by_tifffile(white, number_type, **options):
    return ".tif", lambda image: tiff(scaled(white, number_type)(image), **options)


def write(root, hazy_format, clear_format=None, count=4):
    originals = {}
    for number in range(count):
        clear = photo(number) // (5 if number == 3 else 1)  # One dark scene, which must stay dark.
        sides = ("hazy", veiled(clear), hazy_format), ("gt", clear, clear_format or hazy_format)
        for side, image, (suffix, encode) in sides:
            (root / side).mkdir(parents=True, exist_ok=True)
            (root / side / f"{number}{suffix}").write_bytes(encode(image))
            originals[f"{side}/{number}{suffix}"] = image
    return originals


def assert_read_as(originals, folder, manifest):
    images = [image for pair in manifest.pairs for image in (pair.hazy, pair.clear)]
    assert len(images) == len(originals)
    for image in images:
        np.testing.assert_array_equal(stored_image(folder, image), originals[image.path])


FORMATS = {
    **{f"{bits} bits in PNG": by_opencv(".png", 2**bits - 1) for bits in (8, 10, 12, 14, 16)},
    "12 bits in TIFF with LZW": by_opencv(".tif", 4095),
    "12 bits in PPM": by_opencv(".ppm", 4095),
    "float from 0 to 1": by_tifffile(1, "f4"),
    "float from 0 to 255": by_tifffile(255, "f4"),
    "float with 12 bits": by_tifffile(4095, "f8"),
    "half float": by_tifffile(1, "f2"),
    "signed 16 bits": by_tifffile(32767, "i2"),
    "8 bits in 32": by_tifffile(255, "i4"),
    "32 bits": by_tifffile(2**32 - 1, "u4", byteorder=">"),
    "planes": (".tif", lambda i: tiff(np.moveaxis(scaled(4095, "u2")(i), 2, 0), planarconfig="separate")),
}


@pytest.mark.parametrize("name", FORMATS)
def test_deep_images_are_read_as_their_8_bit_originals(tmp_path, name):
    originals = write(tmp_path / "data", FORMATS[name])
    manifest = shard(tmp_path / "data")
    assert_read_as(originals, tmp_path / "shards", manifest)
    assert shard(tmp_path / "data") == manifest


def test_one_side_may_have_8_bits(tmp_path):
    originals = write(tmp_path / "data", by_opencv(".png", 4095), by_opencv(".png", 255, "u1"))
    assert_read_as(originals, tmp_path / "shards", shard(tmp_path / "data"))


def test_full_range_files_keep_their_bytes(tmp_path):
    write(tmp_path / "data", FORMATS["16 bits in PNG"])
    image = shard(tmp_path / "data").pairs[0].hazy
    assert stored_bytes(tmp_path / "shards", image) == (tmp_path / "data" / image.path).read_bytes()


@pytest.mark.parametrize("name", ["12 bits in PNG", "float from 0 to 1"])
def test_synthetic_haze_lies_over_the_scaled_photo(tmp_path, name):
    write(tmp_path / "deep", FORMATS[name])
    write(tmp_path / "plain", by_opencv(".png", 255, "u1"))
    deep, plain = (shard(tmp_path / each, f"{each}-shards", haze=Haze()) for each in ("deep", "plain"))
    assert [pair.hazy.sha256 for pair in deep.pairs] == [pair.hazy.sha256 for pair in plain.pairs]


def test_a_hot_pixel_is_refused_by_bit_depth_and_the_option_settles_it(tmp_path):
    originals = write(tmp_path / "data", by_opencv(".png", 4095))
    values = cv2.imread(str(tmp_path / "data/gt/0.png"), cv2.IMREAD_UNCHANGED)
    values[0, 0], originals["gt/0.png"][0, 0] = 65535, 255
    cv2.imwrite(str(tmp_path / "data/gt/0.png"), values)
    with pytest.raises(InputError, match=r"gt/0.png holds 16-bit.*12-bit.*--bit-depth"):
        shard(tmp_path / "data")
    manifest = shard(tmp_path / "data", bit_depth=12)
    assert_read_as(originals, tmp_path / "shards", manifest)
    assert "as 12-bit values" in notes(manifest)


@pytest.mark.parametrize(
    ("hazy", "clear", "reason"),
    [
        (by_opencv(".png", 4095), by_opencv(".png", 65535), "bit depth is unclear"),
        (by_tifffile(8, "f4"), None, "white level is unknown"),
        ((".tif", lambda image: tiff(np.float32(image / 127.5 - 1))), None, "run from -"),
        ((".tif", lambda image: tiff(np.float32(image * np.nan))), None, "NaN"),
        ((".tif", lambda i: tiff(np.uint16(np.dstack([i, i])), planarconfig="contig")), None, "6 bands"),
        ((".tif", lambda image: tiff(np.float32(image))[:5000]), None, "truncated"),
    ],
)
def test_a_refusal_gives_the_true_reason(tmp_path, hazy, clear, reason):
    write(tmp_path / "data", hazy, clear)
    with pytest.raises(InputError, match=reason):
        shard(tmp_path / "data")


def test_a_lone_photo_is_read_only_if_it_shows_its_range():
    for name in ("16 bits in PNG", "float from 0 to 1", "32 bits"):
        np.testing.assert_array_equal(decode_photo(FORMATS[name][1](photo(0))), photo(0))
    with pytest.raises(InputError, match="12-bit"):
        decode_photo(FORMATS["12 bits in PNG"][1](photo(0)))
