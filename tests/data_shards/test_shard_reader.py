import multiprocessing
import operator
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import fsspec
import pytest
from botocore.exceptions import NoCredentialsError
from moto.server import ThreadedMotoServer

from data_shards.errors import InputError
from data_shards.storage import shard_reader
from data_shards.storage.cache import ImageCache
from data_shards.storage.pairs import PairReader
from data_shards.storage.shard_reader import open_manifest, read_image, storage_errors, verify_shards
from tests.data_shards.small_shards import same, same_pixels, shard_noise, uncached


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        fsspec.filesystem("s3").mkdir("haze")
        yield "s3://haze"
        fsspec.get_filesystem_class("s3").clear_instance_cache()
    server.stop()


@pytest.fixture
def local(tmp_path):
    return shard_noise(tmp_path)


@pytest.fixture
def on_s3(local, bucket, tmp_path):
    fsspec.filesystem("s3").put(local, f"{bucket}/{tmp_path.name}", recursive=True)
    return f"{bucket}/{tmp_path.name}"


@pytest.fixture(params=["local", "on_s3"])
def location(request, monkeypatch):
    monkeypatch.setattr(shard_reader, "RETRY_PAUSES", (0, 0))
    return request.getfixturevalue(request.param)


def change_shard(location, image, change):
    filesystem, path = fsspec.url_to_fs(f"{location}/{image.shard}")
    data = filesystem.cat_file(path)
    middle = image.offset + image.length // 2
    if change == "missing":
        filesystem.rm_file(path)
    elif change == "truncated":
        filesystem.pipe_file(path, data[: image.offset - 1])
    else:
        filesystem.pipe_file(path, data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :])


def test_a_range_read_gives_the_original_file(location, tmp_path):
    manifest = open_manifest(location)
    verify_shards(location, manifest)
    for pair in manifest.pairs:
        assert read_image(location, pair.hazy) == (tmp_path / "raw" / pair.hazy.path).read_bytes()


@pytest.mark.parametrize("change", ["flipped", "truncated", "missing"])
def test_a_bad_shard_is_named_and_never_cached(location, change, tmp_path):
    manifest, cache = open_manifest(location), ImageCache(tmp_path / "cache", 10**7)
    image = manifest.pairs[2].hazy
    change_shard(location, image, change)
    for read in (
        lambda: uncached(location)[2],
        lambda: PairReader(location, "all", cache=cache),
        lambda: verify_shards(location, manifest),
    ):
        with pytest.raises(
            InputError, match=f"{image.shard} is {'missing' if change == 'missing' else 'damaged'}"
        ):
            read()
    assert list(cache.folder.glob("*.p*")) == []


def test_a_passing_fault_is_retried(location, monkeypatch, tmp_path):
    image = open_manifest(location).pairs[0].hazy
    change_shard(location, image, "flipped")
    monkeypatch.setattr(shard_reader, "sleep", lambda pause: change_shard(location, image, "flipped"))
    assert read_image(location, image) == (tmp_path / "raw" / image.path).read_bytes()


def test_a_place_without_shards_is_named(location):
    with pytest.raises(InputError, match=r"elsewhere/manifest\.json is missing"):
        open_manifest(f"{location}/elsewhere")


def test_s3_and_a_local_copy_share_pixels_and_one_cache_entry(local, on_s3, tmp_path):
    cache = ImageCache(tmp_path / "cache", 10**7)
    assert same_pixels(PairReader(on_s3, "all", cache=cache), uncached(local))
    assert PairReader(local, "all", cache=cache).cached
    assert len(cache.entries()) == 1


def test_a_fold_reads_the_same_shards_and_decodes_nothing_again(local, on_s3, tmp_path):
    cache = ImageCache(tmp_path / "cache", 10**7)
    training, _ = (PairReader(on_s3, split, cache=cache) for split in ("train", "val"))
    entries, swapped = [entry.name for entry in cache.entries()], [training.pairs[0].key]
    fold = PairReader(on_s3, "val", swapped=swapped, cache=cache)
    assert (fold[fold.pairs.index(training.pairs[0])][0] == training[0][0]).all()
    assert PairReader(on_s3, "train", swapped=swapped, cache=cache).pairs == training.pairs[1:]
    assert {entry.name for entry in cache.entries()} == set(entries)


def test_a_forked_worker_and_its_parent_both_read_from_s3(on_s3):
    reader = uncached(on_s3)
    before = reader[1]
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
        assert same(worker.submit(operator.getitem, reader, 1).result(60), before)
    assert same(reader[1], before)


def test_missing_credentials_get_a_remedy():
    with pytest.raises(InputError, match=r"s3://haze/a.*AWS_ACCESS_KEY_ID"), storage_errors("s3://haze/a"):
        raise NoCredentialsError


def test_missing_s3fs_gets_a_remedy(bucket):
    script = f"""
import sys
sys.modules["s3fs"] = None
from data_shards.storage.shard_reader import open_manifest
open_manifest("{bucket}")
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "StorageError" in error.splitlines()[-1]
    assert "`s3` extra" in error.splitlines()[-1]
