import shutil

import numpy as np
import pytest

from data_shards.errors import InputError
from tests.data_shards.raw_datasets import notes, pairing, photo, plain, save, shard, veiled, write_pairs


@pytest.fixture
def spoilt(tmp_path):
    root = write_pairs(tmp_path / "data", plain(12))
    (root / "gt/s100.png").unlink()
    (root / "hazy/s101.png").unlink()
    (root / "hazy/s102.png").write_bytes((root / "hazy/s102.png").read_bytes()[:-100])
    (root / "gt/s103.png").write_bytes(b"")
    save(root / "gt/s104.png", photo(4, 96, 128))
    shutil.copy(root / "hazy/s105.png", root / "gt/s105.png")
    (root / "gt/s106.png").unlink()
    save(root / "gt/s106.jpg", veiled(photo(6), 6), quality=95)
    (root / "hazy/s107.png").unlink()
    (root / "hazy/s107.png").symlink_to(root / "nowhere")
    return root


PROBLEMS = [
    "hazy/s100.png: it has no clear image",
    "gt/s101.png: it has no hazy image",
    "hazy/s102.png: it is truncated",
    "gt/s103.png: it is not a readable image",
    "hazy/s104.png: it is 64x48, but gt/s104.png is 128x96",
    "hazy/s105.png: its ground truth gt/s105.png is a copy",
    "hazy/s106.png: its ground truth gt/s106.jpg is a copy",
    "hazy/s107.png: it cannot be read",
]


def test_every_bad_file_is_listed_in_one_message(spoilt):
    with pytest.raises(InputError, match="--skip-bad") as caught:
        shard(spoilt)
    assert [problem for problem in PROBLEMS if problem not in str(caught.value)] == []
    assert not (spoilt.parent / "shards").exists()


def test_bad_files_can_be_skipped_and_are_still_named(spoilt):
    manifest = shard(spoilt, skip_bad=True)
    assert pairing(manifest) == dict(plain(12)[8:])
    assert [problem for problem in PROBLEMS if problem not in notes(manifest)] == []


def test_a_placeholder_ground_truth_cannot_be_skipped_into_an_empty_dataset(tmp_path):
    root = write_pairs(tmp_path / "data", plain(3))
    shutil.copytree(root / "hazy", root / "gt", dirs_exist_ok=True)
    with pytest.raises(InputError, match="no pair"):
        shard(root, skip_bad=True)


def test_a_border_is_cropped_and_does_not_hide_a_repeated_photo(tmp_path):
    root = write_pairs(tmp_path / "data", plain(2), scenes=[0, 0])
    save(root / "gt/s100.png", np.pad(photo(0), ((10, 10), (10, 10), (0, 0)), constant_values=255))
    manifest = shard(root)
    bordered, cropped = manifest.pairs
    assert (bordered.clear.height, bordered.clear.width, bordered.hazy.height) == (68, 84, 48)
    assert bordered.scene == cropped.scene
    assert "centre-cropped to their hazy image: gt/s100.png" in notes(manifest)


def test_a_resized_ground_truth_is_not_mistaken_for_a_border(tmp_path):
    save(tmp_path / "data/hazy/a.png", veiled(photo(0, 200, 200)))
    save(tmp_path / "data/gt/a.png", photo(0, 220, 220))
    with pytest.raises(InputError, match="220x220"):
        shard(tmp_path / "data")


def test_a_pair_of_two_different_scenes_is_named(tmp_path):
    root = write_pairs(tmp_path / "data", plain(10))
    save(root / "gt/s103.png", photo(99))
    assert "1 of 10 pairs seem to show two different scenes: hazy/s103.png" in notes(shard(root))


def test_swapped_sides_are_noticed(tmp_path):
    assert "swapped" in notes(shard(write_pairs(tmp_path / "data", plain(3)), hazy="gt", clear="hazy"))
