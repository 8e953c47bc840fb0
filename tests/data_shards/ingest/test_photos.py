import shutil

import numpy as np
import pytest

from data_shards.errors import InputError
from data_shards.ingest.options import Haze
from tests.data_shards.raw_datasets import (
    counts,
    notes,
    photo,
    plain,
    save,
    shard,
    stored_image,
    write_pairs,
    zipped,
)


@pytest.fixture
def album(tmp_path):
    for scene, name in enumerate(["clear sky", "foggy_morning", "IMG_1", "IMG_2", "IMG_3"]):
        save(tmp_path / f"album/{name}.jpg", photo(scene))
    return tmp_path / "album"


def test_every_photo_gets_its_copies_and_they_stay_in_one_split(album):
    manifest = shard(album, haze=Haze(density=["light", "dense"], copies=4))
    assert counts(manifest) == (12, 4, 4)
    assert len({pair.hazy.sha256 for pair in manifest.pairs}) == 20
    assert sum("dense" in pair.hazy.path for pair in manifest.pairs) == 10
    assert len({(pair.clear.path, pair.split) for pair in manifest.pairs}) == 5
    assert "synthetic" in notes(manifest)


def test_haze_depends_on_the_seed_and_not_on_the_place(album, tmp_path):
    moved = zipped(shutil.copytree(album, tmp_path / "moved/photos"))
    first = shard(album, haze=Haze())
    assert shard(moved, haze=Haze()).checksum == first.checksum
    reseeded = shard(album, "reseeded", haze=Haze(seed=1))
    assert reseeded.checksum != first.checksum
    assert [pair.split for pair in reseeded.pairs] == [pair.split for pair in first.pairs]


@pytest.mark.parametrize("name", ["depth/1.png", "depth/0001.npy", "photos/1_depth.png", "photos/1.npy"])
def test_haze_follows_a_depth_map(tmp_path, name):
    root = tmp_path / "data"
    save(root / "photos/1.png", photo(0) // 4)
    depth = np.tile(np.linspace(10, 200, 32), (24, 1)).astype(np.uint16)
    (root / name).parent.mkdir(exist_ok=True)
    (np.save if name.endswith("npy") else save)(root / name, depth)
    (pair,) = shard(root, haze=Haze()).pairs
    hazy = stored_image(tmp_path / "shards", pair.hazy)
    assert hazy[:, -8:].mean() > hazy[:, :8].mean() + 40


def test_a_paired_dataset_lends_only_its_clear_side(tmp_path):
    manifest = shard(write_pairs(tmp_path / "data", plain(3)), haze=Haze())
    assert [pair.clear.path for pair in manifest.pairs] == [clear for _, clear in plain(3)]


def test_a_bad_photo_and_a_bad_depth_map_are_named(album):
    (album / "IMG_1.jpg").write_bytes(b"nothing")
    (album / "IMG_2.npy").write_bytes(b"nothing")
    with pytest.raises(InputError, match=r"(?s)IMG_1\.jpg: it is not a readable") as caught:
        shard(album, haze=Haze())
    assert "IMG_2.npy is unreadable" in str(caught.value)
    assert len(shard(album, haze=Haze(), skip_bad=True).pairs) == 3
