import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from data_shards.cache import ImageCache
from data_shards.manifest import read_manifest
from data_shards.pairs import PairReader, decoded_bytes, read_size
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
    assert cache.entries()[0].bytes == decoded_bytes(reader.pairs, None) == (12 + 3) * 116 * 136 * 3
    for index, pair in enumerate(reader.pairs):
        assert np.array_equal(reader[index][1], clears[int(pair.clear.path[-5])][2:-2, 2:-2])
    window = slice(5, 30), slice(7, 20)
    assert same(uncached(reader.location).window(0, *window), (image[window] for image in reader[0]))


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
