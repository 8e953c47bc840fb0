import os
import shutil
from types import SimpleNamespace

import pytest

from data_shards.errors import InputError
from data_shards.ingest.first_use import ensure_shards
from data_shards.ingest.options import DEFAULTS, ShardOptions
from data_shards.storage.manifest import read_manifest
from tests.data_shards.raw_datasets import photo, save, shard, stored_image, veiled


def write_alike(root, version):
    """The same names, sizes and times for every version."""
    for number in range(4):
        for side, image in (("hazy", veiled(photo(number), version)), ("gt", photo(number))):
            save(root / side / f"{number}.bmp", image)
            os.utime(root / side / f"{number}.bmp", (0, 0))
    return root


@pytest.mark.parametrize("second", ["two/set", "one/set"])
def test_datasets_with_one_listing_never_share_shards(tmp_path, second):
    for version, place in enumerate(["one/set", second]):
        location = ensure_shards(str(write_alike(tmp_path / place, version)), DEFAULTS, tmp_path / "store")
        first = read_manifest(location).pairs[0]
        assert (stored_image(tmp_path / location, first.hazy) == veiled(photo(0), version)).all()


def test_a_copy_of_a_dataset_shares_its_shards(tmp_path):
    roots = write_alike(tmp_path / "one/set", 0), write_alike(tmp_path / "two/set", 0)
    assert len({ensure_shards(str(root), DEFAULTS, tmp_path / "store") for root in roots}) == 1


def test_shards_of_another_dataset_with_the_same_listing_are_not_taken_as_done(tmp_path):
    shard(write_alike(tmp_path / "set", 0))
    with pytest.raises(InputError, match="other files"):
        shard(write_alike(tmp_path / "set", 1))


def test_a_run_keeps_the_shards_that_it_has_only_while_the_pixels_are_the_same(tmp_path):
    root = write_alike(tmp_path / "set", 0)
    recorded = SimpleNamespace(location=str(tmp_path / "earlier"), checksum=shard(root, "earlier").checksum)
    assert ensure_shards(str(root), DEFAULTS, tmp_path / "store", recorded=recorded) == recorded.location
    write_alike(root, 1)
    changed = ensure_shards(str(root), DEFAULTS, tmp_path / "store", recorded=recorded)
    assert read_manifest(changed).checksum != recorded.checksum


def test_a_run_keeps_its_split_even_if_its_shards_are_gone(tmp_path):
    root = tmp_path / "tiles"
    for number in range(20):
        name = f"{number // 4:04}_s{number % 4:03}.png"
        save(root / "gt" / name, photo(number))
        save(root / "hazy" / name, veiled(photo(number)))
    # Version 0.1.0 took each tile for a scene.
    earlier = shard(root, "earlier", scenes="image")
    recorded = SimpleNamespace(location=str(tmp_path / "gone"), checksum=earlier.checksum)

    def checksum(options, recorded):
        return read_manifest(
            ensure_shards(str(root), options, tmp_path / "store", recorded=recorded)
        ).checksum

    assert checksum(DEFAULTS, recorded) == earlier.checksum
    assert checksum(DEFAULTS, None) != earlier.checksum
    assert checksum(DEFAULTS, recorded) == earlier.checksum
    assert checksum(ShardOptions(val=1), recorded) != earlier.checksum
    shutil.copy(root / "hazy/0000_s001.png", root / "hazy/0000_s001_2.png")
    assert checksum(DEFAULTS, recorded) != earlier.checksum
