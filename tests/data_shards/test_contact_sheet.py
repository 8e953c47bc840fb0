import numpy as np
import pytest

from data_shards.errors import InputError
from data_shards.images.contact_sheet import write_contact_sheet
from data_shards.images.decoding import decode


def flat(colour, height, width):
    return np.full((height, width, 3), colour, np.uint8)


def test_every_pair_of_any_size_is_drawn_with_hazy_on_the_left(tmp_path):
    sizes = [(8, 8), (1200, 1600), (900, 30), (1, 700), (64, 48)]
    pairs = [
        ("é\n" * 200, flat((255, n, 0), *size), flat((0, n, 255), *size)) for n, size in enumerate(sizes)
    ]
    write_contact_sheet(pairs, tmp_path / "new/sheet.png")
    sheet = decode((tmp_path / "new/sheet.png").read_bytes())
    for n in range(len(sizes)):
        hazy, clear = (np.nonzero((sheet == colour).all(axis=2))[1] for colour in ((255, n, 0), (0, n, 255)))
        assert hazy.max() < clear.min()


def test_a_path_that_cannot_be_a_picture_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        write_contact_sheet([("", flat(0, 4, 4), flat(0, 4, 4))], tmp_path / "sheet.txt")
