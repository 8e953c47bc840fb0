import multiprocessing
import operator
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from data_shards.storage.cache import ImageCache
from data_shards.storage.manifest import read_manifest
from data_shards.storage.pairs import PairReader, _image_key, decoded_bytes, read_size
from tests.data_shards.small_shards import (
    hazed,
    noise,
    same,
    same_pixels,
    shard_images,
    shard_noise,
    uncached,
)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return shard_noise(tmp_path_factory.mktemp("pairs"), count=12)


@pytest.fixture
def cache(tmp_path):
    return ImageCache(tmp_path / "cache", 10**7)


def test_cached_pairs_are_the_original_pixels_and_read_only(shards, cache):
    reader = PairReader(shards, "all", cache=cache)
    assert reader.cached
    assert len(reader) == 12
    for index, pair in enumerate(reader.pairs):
        clear = noise([0, int(pair.clear.path[-7:-4])], 40, 56)
        assert same(reader[index], (hazed(clear), clear))
    with pytest.raises(ValueError, match="read-only"):
        reader[0][0][0] = 0


def test_a_split_keeps_the_manifests_order(shards, cache):
    assert PairReader(shards, "train", cache=cache).pairs == read_manifest(shards).split("train")


def test_a_shared_clear_image_is_cropped_to_match_and_stored_once(tmp_path, cache):
    clears = [noise(scene, 120, 140) for scene in range(3)]
    images = {f"gt/{scene}.png": clear for scene, clear in enumerate(clears)}
    for scene, clear in enumerate(clears):
        images |= {f"hazy/{scene}_{n}.png": hazed(clear[2:-2, 2:-2], n / 10) for n in range(4, 8)}
    reader = PairReader(shard_images(tmp_path, images), "all", cache=cache)
    assert cache.entries()[0].bytes == decoded_bytes(reader.pairs, None) == (12 + 3) * (116 * 136 * 3 + 24)
    for index, pair in enumerate(reader.pairs):
        assert np.array_equal(reader[index][1], clears[int(pair.clear.path[-5])][2:-2, 2:-2])
    assert same_pixels(reader, uncached(reader.location))
    room_for_three = ImageCache(tmp_path / "small", cache.entries()[0].bytes // 5)
    assert PairReader(reader.location, "all", cache=room_for_three).cached_share == 0.5  # Every clear image.


def test_the_same_file_cropped_differently_is_cached_twice(tmp_path, cache):
    clear = noise(0, 120, 140)
    for name, part in {"larger": clear[2:-2, 2:-2], "smaller": clear[3:-3, 3:-3]}.items():
        location = shard_images(tmp_path / name, {"gt/1.png": clear, "hazy/1.png": hazed(part)})
        assert np.array_equal(PairReader(location, "all", cache=cache)[0][1], part)


def test_any_new_field_of_a_stored_image_is_part_of_its_key(shards):
    pair = read_manifest(shards).pairs[0]
    changes = [{}, {"path": "moved.png", "offset": 0}, {"some_scale": 12}, {"some_scale": 14}]
    plain, moved, *scaled = (_image_key(pair, pair.hazy.model_copy(update=each), None) for each in changes)
    assert plain == moved
    assert len({plain, *scaled}) == 3


def test_opencv_keeps_its_threads_except_in_a_forked_worker():
    script = """
import os, signal, cv2, numpy
cv2.setNumThreads(3)
import data_shards.storage.pairs
resize = lambda: cv2.resize(numpy.zeros((1200, 1600, 3), "uint8"), (700, 500), interpolation=cv2.INTER_AREA)
resize()
if not os.fork():
    signal.alarm(20)
    resize()
    os._exit(cv2.getNumThreads())
print(cv2.getNumThreads(), os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "3 1\n"


def test_resize_averages_areas_and_never_enlarges(shards, cache):
    whole, half = uncached(shards), PairReader(shards, "all", resize=28, cache=cache)
    assert read_size(whole.pairs[0], 28) == (20, 28)
    for small, large in zip(half[0], whole[0], strict=True):
        assert np.abs(small - large.reshape(20, 2, 28, 2, 3).mean(axis=(1, 3))).max() <= 0.5
    assert same_pixels(half, uncached(shards, resize=28))
    assert same_pixels(whole, uncached(shards, resize=500))


def test_masking_drops_pairs_without_another_entry(shards, cache):
    whole = PairReader(shards, "all", cache=cache)
    masked = PairReader(shards, "all", masked=[whole.pairs[0].key], cache=cache)
    assert masked.pairs == whole.pairs[1:]
    assert same(masked[0], whole[1])
    assert len(cache.entries()) == 1


def test_only_the_first_reader_decodes(shards, cache):
    reports = []
    for _ in range(2):
        PairReader(shards, "all", cache=cache, progress=lambda _, done, total: reports.append((done, total)))
    assert reports == [(done, 24) for done in range(1, 25)]


def test_shards_made_again_in_the_same_place_are_read_afresh(tmp_path, cache):
    first = PairReader(shard_noise(tmp_path / "data", seed=1), "all", cache=cache)
    (tmp_path / "data").rename(tmp_path / "old")
    second = PairReader(shard_noise(tmp_path / "data", seed=2), "all", cache=cache)
    assert not same_pixels(first, second)


def test_a_relative_location_survives_a_change_of_folder(tmp_path, monkeypatch):
    expected = uncached(shard_noise(tmp_path))
    monkeypatch.chdir(tmp_path)
    reader = uncached("shards")
    monkeypatch.chdir(tmp_path / "raw")
    assert same_pixels(reader, expected)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_maps_the_cache_instead_of_copying_it(shards, cache, method):
    reader = PairReader(shards, "all", cache=cache)
    assert len(pickle.dumps(reader)) < cache.entries()[0].bytes / 10
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as worker:
        assert worker.submit(getattr, reader, "cached").result()
        assert same(worker.submit(operator.getitem, reader, 3).result(), reader[3])
