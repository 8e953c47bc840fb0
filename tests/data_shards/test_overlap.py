import itertools

import cv2
import numpy as np
import pytest

from data_shards.images.decoding import decode
from data_shards.storage.overlap import (
    SAME_PHOTO_BITS,
    hash_distance,
    masked_keys,
    perceptual_hash,
    same_photos,
    thumbnail,
)
from tests.data_shards.raw_datasets import photo, plain, save, shard, veiled, write_pairs


def hashed(image):
    return perceptual_hash(thumbnail(image))


def test_a_photo_held_out_by_one_source_is_masked_in_every_source(tmp_path):
    held = shard(write_pairs(tmp_path / "a/data", plain(2), scenes=[0, 1])).pairs
    exact = shard(write_pairs(tmp_path / "b/data", plain(3), scenes=[5, 1, 6])).pairs
    for name, image in {"new": photo(7, 200, 200), "resized": photo(0, 200, 200)}.items():
        save(tmp_path / f"c/data/gt/{name}.jpg", image)
        save(tmp_path / f"c/data/hazy/{name}.jpg", veiled(image))
    resized = shard(tmp_path / "c/data").pairs
    masked = masked_keys({"exact": exact, "resized": resized, "none": []}, held)
    assert masked == {"exact": {exact[1].key}, "resized": {resized[1].key}, "none": set()}
    assert masked_keys({"exact": exact}, []) == {"exact": set()}
    assert masked_keys({}, []) == {}


@pytest.mark.parametrize("seed", range(3))
def test_the_fast_search_agrees_with_comparing_everything(seed):
    random = np.random.default_rng(seed)
    originals = random.integers(0, 2, (150, 256), np.uint8)
    copies = originals.copy()
    for copy in copies:
        copy[random.choice(256, random.integers(1, 50), replace=False)] ^= 1
    hashes = sorted(np.packbits(bits).tobytes().hex() for bits in [*originals, *copies])
    expected = {pair for pair in itertools.combinations(hashes, 2) if hash_distance(*pair) <= SAME_PHOTO_BITS}
    assert {tuple(sorted(pair)) for pair in same_photos(hashes)} == expected


def test_featureless_images_are_not_all_one_photo():
    ramp = np.broadcast_to(np.arange(64, dtype=np.uint8)[:, None], (48, 64, 3))
    hashes = [
        hashed(np.ascontiguousarray(ramp * slope + level)) for slope in (0, 1, 2) for level in (0, 40, 90)
    ]
    assert len(set(hashes)) == 9
    assert not list(same_photos(hashes))


def test_real_photos_match_their_shrunk_copies_and_nothing_else(real_data):
    paths = [path for glob in ("SOTS/*/gt/*", "NH-HAZE/*GT*", "Dense*/GT/*") for path in real_data.glob(glob)]
    expected = set()
    for path in paths:
        image = decode(path.read_bytes())
        small = cv2.resize(image, (200, 200), interpolation=cv2.INTER_AREA)
        copy = cv2.imdecode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_COLOR)
        expected.add(frozenset([hashed(image), hashed(copy)]))
    hashes = [one for pair in expected for one in pair]
    assert set(map(frozenset, same_photos(hashes))) == {pair for pair in expected if len(pair) == 2}
    assert len(expected) == len(paths)
