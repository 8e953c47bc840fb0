import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from data_shards.errors import InputError
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sharding import write_shards
from data_shards.storage import cache as cache_module
from data_shards.storage import pairs
from data_shards.storage.cache import ImageCache
from data_shards.storage.pairs import PairReader
from tests.data_shards.small_shards import same_pixels, shard_noise, uncached

IMAGE = 40 * 56 * 3 + 24
ENTRY = 4 * 2 * IMAGE
FORK = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return [shard_noise(tmp_path_factory.mktemp("source"), seed=seed) for seed in range(3)]


@pytest.fixture
def cache(tmp_path):
    """With room for two entries."""
    return ImageCache(tmp_path / "cache", 2 * ENTRY)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("HAZESWEEP_SCRATCH", raising=False)
    monkeypatch.delenv("HAZESWEEP_CACHE_BUDGET", raising=False)
    return tmp_path / "home"


def bytes_on_disk(cache):
    return sum(path.stat().st_size for path in cache.folder.glob("*") if path.suffix != ".lock")


def decodes(location, cache):
    reports = []
    assert PairReader(location, "all", cache=cache, progress=lambda *report: reports.append(report)).cached
    return len(reports)


def in_processes(work, count=1):
    processes = [FORK.Process(target=work) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@pytest.mark.parametrize("budget", [0, IMAGE - 1, IMAGE, 5 * IMAGE + 9, ENTRY - 1, ENTRY])
def test_as_many_images_as_fit_are_cached_and_only_the_rest_decoded(sources, tmp_path, monkeypatch, budget):
    cache, fitting, decoded = ImageCache(tmp_path / "small", budget), budget // IMAGE, []
    reader = PairReader(sources[0], "all", cache=cache)
    assert (reader.cached, reader.cached_share) == (fitting == 8, fitting / 8)
    assert bytes_on_disk(cache) == fitting * IMAGE
    assert same_pixels(reader, uncached(sources[0]))
    read = pairs.read_image
    monkeypatch.setattr(pairs, "read_image", lambda *image: decoded.append(image) or read(*image))
    assert len(list(PairReader(sources[0], "all", cache=cache))) == 4
    assert len(decoded) == 8 - fitting


def test_a_larger_budget_decodes_only_what_is_missing(sources, cache):
    PairReader(sources[0], "all", cache=ImageCache(cache.folder, 5 * IMAGE))
    assert decodes(sources[0], cache) == 3


def test_images_that_move_between_splits_are_not_decoded_again(tmp_path):
    first, cache = shard_noise(tmp_path, count=12), ImageCache(tmp_path / "cache", 10**7)
    write_shards(tmp_path / "raw", tmp_path / "other", ShardOptions(val=5, test=4))
    assert len(PairReader(first, "train", cache=cache)) != 3
    for split in ("val", "test"):
        PairReader(first, split, cache=cache)
    assert decodes(str(tmp_path / "other"), cache) == 0
    assert len(PairReader(str(tmp_path / "other"), "train", cache=cache)) == 3
    assert bytes_on_disk(cache) == 24 * IMAGE


def test_any_history_gives_the_true_pixels_within_the_budget(sources, tmp_path, monkeypatch):
    monkeypatch.setattr(cache_module, "SMALLEST_ENTRY_LIMIT", 2 * IMAGE)
    random, cache, readers = np.random.default_rng(0), ImageCache(tmp_path / "cache", 11 * IMAGE), []
    for _ in range(60):
        location = str(random.choice(sources))
        options = {
            "resize": [None, 30][random.integers(2)],
            "masked": [pair.key for pair in uncached(location).pairs[1:] if random.random() < 0.3],
        }
        readers = [reader for reader in readers if random.random() < 0.5]
        readers.append((PairReader(location, "all", cache=cache, **options), uncached(location, **options)))
        assert all(same_pixels(*both) for both in readers)
        assert bytes_on_disk(cache) <= cache.budget
        in_use = sum(entry.bytes for entry in cache.entries() if entry.in_use)
        assert readers[-1][0].cached or in_use + IMAGE > cache.budget


def test_an_entry_of_an_older_layout_is_never_read_and_makes_room(sources, cache):
    cache.folder.mkdir()
    (cache.folder / "0123456789abcdef01234567-all-full-v1.pixels").write_bytes(bytes(cache.budget))
    assert decodes(sources[0], cache) == 8
    assert bytes_on_disk(cache) == ENTRY


def test_the_least_recently_used_entry_makes_room(sources, cache):
    assert [decodes(sources[index], cache) for index in (0, 1)] == [8, 8]
    for age, path in enumerate(cache.folder.iterdir()):
        os.utime(path, (age, age))
    assert [decodes(sources[index], cache) for index in (0, 2, 0, 1)] == [0, 8, 0, 8]
    assert bytes_on_disk(cache) == cache.budget


def test_entries_in_use_are_neither_evicted_nor_cleared(sources, cache):
    readers = [PairReader(location, "all", cache=cache) for location in sources]
    assert [reader.cached for reader in readers] == [True, True, False]
    assert cache.clear() == 0
    del readers[0]
    assert sorted(entry.in_use for entry in cache.entries()) == [False, True]
    assert cache.clear() == ENTRY
    assert same_pixels(readers[0], uncached(sources[1]))


def test_clear_leaves_other_files_alone(sources, cache):
    assert cache.clear() == 0
    decodes(sources[0], cache)
    (cache.folder / "notes.txt").write_text("mine")
    assert cache.clear() == ENTRY
    assert (cache.folder / "notes.txt").exists()


def test_a_truncated_entry_is_filled_again(sources, cache):
    decodes(sources[0], cache)
    os.truncate(next(cache.folder.glob("*.pixels")), 100)
    assert decodes(sources[0], cache) == 8


def test_a_kill_while_filling_leaves_nothing_that_looks_complete(sources, cache):
    def kill_halfway(activity, done, total):
        if done == total // 2:
            os.kill(os.getpid(), signal.SIGKILL)

    killed = in_processes(lambda: PairReader(sources[0], "all", cache=cache, progress=kill_halfway))
    assert killed == [-signal.SIGKILL]
    assert cache.entries() == []
    assert same_pixels(PairReader(sources[0], "all", cache=cache), uncached(sources[0]))
    assert bytes_on_disk(cache) == ENTRY


def test_a_kill_while_filling_keeps_the_finished_entries(sources, cache, monkeypatch):
    def kill_at_the_end(activity, done, total):
        if done == total:
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(cache_module, "SMALLEST_ENTRY_LIMIT", 3 * IMAGE)
    in_processes(lambda: PairReader(sources[0], "all", cache=cache, progress=kill_at_the_end))
    assert decodes(sources[0], cache) == 3


def test_a_refused_write_falls_back_to_the_shards(sources, cache):
    def fill_under_a_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (ENTRY // 2, ENTRY // 2))
        reader = PairReader(sources[0], "all", cache=cache)
        assert not reader.cached
        assert same_pixels(reader, uncached(sources[0]))

    assert in_processes(fill_under_a_limit) == [0]
    assert bytes_on_disk(cache) == 0


def test_a_budget_beyond_the_disk_caches_what_fits_the_disk(sources, tmp_path):
    on_small_disk = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=16k none "$0" && exec "$@"',
        tmp_path,
    ]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"], check=False).returncode:
        pytest.skip("a small disk cannot be mounted in a private namespace here")
    script = f"""
from pathlib import Path
from data_shards.storage.pairs import ImageCache, PairReader
folder = Path({str(tmp_path)!r})
reader = PairReader({sources[0]!r}, "all", cache=ImageCache(folder, 10**9))
print(reader.cached, reader.cached_share, reader[3][0].shape)
"""
    result = subprocess.run([*on_small_disk, sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "False 0.25 (40, 56, 3)\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports each mapping's share of memory")
def test_eight_processes_starting_together_decode_once_and_hold_one_copy(tmp_path):
    location = shard_noise(tmp_path, height=256, width=256)
    cache, together, results = ImageCache(tmp_path / "cache", 10**8), FORK.Barrier(8), FORK.SimpleQueue()

    def trial():
        reports = []
        together.wait(60)
        reader = PairReader(location, "all", cache=cache, progress=lambda *report: reports.append(report))
        assert same_pixels(reader, uncached(location))
        together.wait(60)
        (mapping,) = (m for m in psutil.Process().memory_maps() if m.path.startswith(str(cache.folder)))
        results.put((len(reports), mapping.pss))
        together.wait(60)

    assert in_processes(trial, 8) == [0] * 8
    decoded, memory = map(sum, zip(*(results.get() for _ in range(8)), strict=True))
    assert decoded == 8
    assert memory == pytest.approx(bytes_on_disk(cache), rel=0.02)


@pytest.mark.parametrize(
    ("kind", "free_gb", "budget_gb"),
    [("ext4", 2, 1), ("xfs", 2000, 1000), ("tmpfs", 8, 2), ("tmpfs", 500, 20)],
)
def test_the_default_budget_is_a_share_of_the_free_space(home, monkeypatch, kind, free_gb, budget_gb):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free_gb * 10**9))
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype=kind)])
    assert (ImageCache().folder, ImageCache().budget) == (home / "hazesweep/images", budget_gb * 10**9)


@pytest.mark.parametrize(("text", "budget"), [("20GB", 20 * 10**9), ("1.5 GiB", 3 << 29), ("0", 0)])
def test_the_environment_sets_folder_and_budget(home, tmp_path, monkeypatch, text, budget):
    monkeypatch.setenv("HAZESWEEP_SCRATCH", str(tmp_path))
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", text)
    assert (ImageCache().folder.parent, ImageCache().budget) == (tmp_path, budget)


@pytest.mark.parametrize("text", ["lots", "-1GB", "20 GB or so", "1,5GB"])
def test_a_budget_that_is_no_size_is_refused(home, monkeypatch, text):
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", text)
    with pytest.raises(InputError, match="HAZESWEEP_CACHE_BUDGET"):
        ImageCache()


def test_a_network_home_gives_way_to_a_private_local_folder(sources, home, tmp_path, monkeypatch):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(home), fstype="nfs4"),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert PairReader(sources[0], "all").cached
    assert not home.exists()
    assert ImageCache().folder.parent == Path(tempfile.gettempdir())
    assert ImageCache().folder.stat().st_mode & 0o777 == 0o700


def test_a_scratch_folder_of_another_user_is_refused(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HAZESWEEP_SCRATCH", str(tmp_path))
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    (tmp_path / "hazesweep-images-54321").mkdir()
    with pytest.raises(InputError, match="another user"):
        ImageCache()
