import hashlib
import json
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import webdataset

from data_shards.errors import InputError
from data_shards.ingest import files, packing
from data_shards.ingest.first_use import ensure_shards
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sharding import write_shards
from data_shards.storage.manifest import read_manifest
from tests.data_shards.raw_datasets import photo, plain, save, shard, stored_bytes, write_pairs, zipped

KILLED_WHILE_WRITING = """
import os, signal, sys
from pathlib import Path
from data_shards.ingest.first_use import ensure_shards
from data_shards.ingest.options import ShardOptions

def progress(activity, done, total):
    if activity == "Writing shards":
        os.kill(os.getpid(), signal.SIGKILL)

ensure_shards(sys.argv[1], ShardOptions(), Path(sys.argv[2]), progress)
"""


@pytest.fixture
def root(tmp_path):
    return write_pairs(tmp_path / "data", [(f"haze/{n}_0.74_1.6.jpg", f"gt/{n}.png") for n in range(10)])


def state(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")] if path.suffix != ".lock"}


def no_work(activity, done, total):
    pytest.fail(f"{activity} again")


def test_stock_webdataset_reads_the_original_bytes(root, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "SHARD_BYTES", 20_000)
    before, out = state(root), tmp_path / "shards"
    manifest = shard(root)
    assert len(manifest.shards) > 3
    samples = webdataset.WebDataset([str(out / file.name) for file in manifest.shards], shardshuffle=False)
    by_key = {sample["__key__"]: sample for sample in samples}
    assert sorted(by_key) == [pair.key for pair in manifest.pairs]
    for pair in manifest.pairs:
        assert json.loads(by_key[pair.key]["json"])["hazy"] == pair.hazy.path
        assert pair.hazy.shard.startswith(pair.split)
        for field, image in (("hazy.jpg", pair.hazy), ("clear.png", pair.clear)):
            assert by_key[pair.key][field] == stored_bytes(out, image) == (root / image.path).read_bytes()
            assert hashlib.sha256(by_key[pair.key][field]).hexdigest() == image.sha256
    for file in manifest.shards:
        assert hashlib.sha256((out / file.name).read_bytes()).hexdigest() == file.sha256
    assert read_manifest(str(out)) == manifest
    assert state(root) == before


def test_the_same_command_again_does_nothing(root, tmp_path):
    first = shard(root)
    before = state(tmp_path / "shards")
    assert write_shards(root, tmp_path / "shards", progress=no_work) == first
    assert state(tmp_path / "shards") == before


def test_other_shards_and_other_files_are_never_overwritten(root, tmp_path):
    shard(root)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/train-000000.tar").write_text("precious")
    before = state(tmp_path)
    for out in ("shards", "mine", "mine/train-000000.tar"):
        with pytest.raises(InputError, match="Choose another"):
            shard(root, out, val=3)
    assert state(tmp_path) == before


def test_a_shard_cut_short_is_named_rather_than_taken_as_done(root, tmp_path):
    shard(root)
    (tmp_path / "shards/val-000000.tar").write_bytes(b"")
    with pytest.raises(InputError, match=r"val-000000\.tar"):
        shard(root)


def test_nothing_is_written_inside_the_dataset(root, tmp_path):
    (tmp_path / "link").symlink_to(root)
    before = state(root)
    with pytest.raises(InputError, match="inside the dataset"):
        write_shards(root, tmp_path / "link/shards")
    with pytest.raises(InputError, match="inside the dataset"):
        ensure_shards(str(root), ShardOptions(), root / "storage")
    assert state(root) == before


def test_a_kill_leaves_nothing_complete_and_later_runs_clear_it_away(root, tmp_path):
    storage = tmp_path / "storage"
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, root, storage], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert list(storage.rglob("*.unfinished"))
    assert not [*storage.rglob("*.tar"), *storage.rglob("manifest.json")]
    again = shutil.copytree(next(storage.glob("data-*")), tmp_path / "again")
    assert len(write_shards(root, again).pairs) == 10
    ensure_shards(str(root), ShardOptions(val=2), storage)
    assert not list(tmp_path.rglob("*unfinished"))


def test_a_write_that_fails_leaves_nothing_behind(root, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot write shards"):
            shard(root)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(state(tmp_path / "shards")) == [tmp_path / "shards"]
    assert len(shard(root).pairs) == 10


def test_a_disk_too_small_is_refused_before_any_image_is_read(root, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    with pytest.raises(InputError, match="MiB free"):
        ensure_shards(str(root), ShardOptions(), tmp_path / "storage", no_work)


def test_a_file_that_changes_after_its_check_is_not_packed(root, tmp_path):
    def meddle(activity, done, total):
        if done == total:
            save(root / "gt/0.png", photo(99))

    with pytest.raises(InputError, match=r"gt/0\.png changed"):
        write_shards(root, tmp_path / "shards", progress=meddle)


def test_a_zip_past_a_limit_is_refused(root, monkeypatch):
    archive = zipped(root)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="for one file"):
        shard(archive)
    monkeypatch.setattr(files, "MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(InputError, match="for a zip"):
        shard(archive)


def test_a_damaged_zip_is_named(root):
    archive = zipped(root)
    data = bytearray(archive.read_bytes())
    with zipfile.ZipFile(archive) as opened:
        data[opened.getinfo("data/gt/3.png").header_offset + 500] ^= 1
    archive.write_bytes(data)
    with pytest.raises(InputError, match=r"data/gt/3\.png: it is damaged inside the zip"):
        shard(archive)
    archive.write_bytes(data[:5000])
    with pytest.raises(InputError, match="download it again"):
        shard(archive)


@pytest.mark.parametrize(("name", "message"), [("absent", "does not exist"), ("empty", "holds no images")])
def test_a_source_with_nothing_in_it_is_refused(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        shard(tmp_path / name)


def test_first_use_shards_once_and_again_after_any_change(root, tmp_path):
    storage = tmp_path / "storage"
    (root / "manifest.json").write_text("{}")
    first = ensure_shards(str(root), ShardOptions(), storage)
    assert ensure_shards(str(root), ShardOptions(), storage, no_work) == first
    other_options = ensure_shards(str(root), ShardOptions(val=3), storage)
    write_pairs(root, plain(1), scenes=[99])
    assert len({first, other_options, ensure_shards(str(root), ShardOptions(), storage)}) == 3


def test_first_use_notices_an_edited_list_of_splits(root, tmp_path):
    held = []
    for number in (1, 2):
        (tmp_path / "splits.csv").write_text(f"image,split\ngt/{number}.png,val\n")
        location = ensure_shards(
            str(root), ShardOptions(splits=str(tmp_path / "splits.csv")), tmp_path / "store"
        )
        held += [pair.clear.path for pair in read_manifest(location).split("val")]
    assert held == ["gt/1.png", "gt/2.png"]


def test_simultaneous_first_uses_do_the_work_once(root, tmp_path):
    finished = []

    def use(_):
        return ensure_shards(
            str(root), ShardOptions(), tmp_path / "storage", lambda *step: finished.append(step)
        )

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(use, range(3)))) == 1
    assert finished.count(("Checking images", 10, 10)) == 1


def test_existing_shards_are_used_as_they_are(root, tmp_path):
    shard(root)
    for location in (str(tmp_path / "shards"), "s3://bucket/shards"):
        assert ensure_shards(location, ShardOptions(), tmp_path / "storage") == location
        with pytest.raises(InputError, match="already sharded") as caught:
            ensure_shards(location, ShardOptions(val=2), tmp_path / "storage")
        assert caught.value.field == ("val",)
