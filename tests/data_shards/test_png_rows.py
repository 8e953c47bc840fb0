import io

import numpy as np
import PIL.Image
import pytest

from data_shards.images import decode
from data_shards.png_rows import top_rows
from tests.data_shards.small_shards import noise


def saved(mode="RGB", kind="PNG", **options):
    # Smooth enough for the encoder to use several row filters, and large enough for several chunks.
    pixels = (noise(0, 200, 300) // 16 + np.indices((200, 300, 3)).sum(axis=0) // 3).astype(np.uint8)
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).convert(mode).save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("rows", [1, 2, 77, 160])
def test_a_plain_png_is_cut_to_the_same_top_rows(rows):
    data = saved()
    assert np.array_equal(decode(top_rows(data, rows)), np.array(PIL.Image.open(io.BytesIO(data)))[:rows])


def test_every_other_file_is_left_whole():
    sideways = PIL.Image.Exif()
    sideways[0x0112] = 6
    for data in (saved("L"), saved("P"), saved("RGBA"), saved(kind="JPEG"), saved(exif=sideways)):
        assert top_rows(data, 10) == data
