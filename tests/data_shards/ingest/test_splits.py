import shutil
from collections import defaultdict

import numpy as np
import pytest

from data_shards.common.validation import validated
from data_shards.errors import InputError
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sharding import write_shards
from data_shards.storage.overlap import masked_keys
from tests.data_shards.raw_datasets import (
    counts,
    notes,
    photo,
    plain,
    save,
    shard,
    veiled,
    write_pairs,
    zipped,
)


def numbered(numbers):
    return [(f"hazy/{n:02}_hazy.png", f"GT/{n:02}_GT.png") for n in numbers]


def numbers_in(manifest, split):
    return [int(pair.clear.path[3:5]) for pair in manifest.split(split)]


@pytest.mark.parametrize(
    ("numbers", "val", "test"),
    [
        (range(1, 56), range(46, 51), range(51, 56)),
        (range(1, 46), range(36, 41), range(41, 46)),
        ([*range(1, 26), *range(31, 36)], None, range(31, 36)),
        (range(1, 26), None, range(21, 26)),
    ],
    ids=["NH-HAZE", "O-HAZE", "I-HAZE", "NH-HAZE2"],
)
def test_known_sets_get_their_customary_split(tmp_path, numbers, val, test):
    manifest = shard(write_pairs(tmp_path / "data", numbered(numbers)))
    assert numbers_in(manifest, "test") == list(test)
    assert numbers_in(manifest, "val") == list(val) if val else counts(manifest)[1] == 2


def test_skipping_a_pair_moves_no_other_out_of_its_customary_split(tmp_path):
    root = write_pairs(tmp_path / "data", numbered(range(1, 56)))
    (root / "GT/47_GT.png").unlink()
    manifest = shard(root, skip_bad=True)
    assert (numbers_in(manifest, "val"), numbers_in(manifest, "test")) == ([46, 48, 49, 50], [*range(51, 56)])


def test_a_customary_split_keeps_a_repeated_photo_on_one_side(tmp_path):
    manifest = shard(write_pairs(tmp_path / "data", numbered(range(1, 26)), scenes=[*range(24), 0]))
    assert numbers_in(manifest, "test") == [1, *range(21, 26)]


def test_training_on_fifty_keeps_the_customary_test_split(tmp_path):
    manifest = shard(write_pairs(tmp_path / "data", numbered(range(1, 56))), val=0)
    assert counts(manifest) == (50, 0, 5)
    assert numbers_in(manifest, "test") == [*range(51, 56)]


@pytest.mark.parametrize("seed", range(8))
def test_a_split_we_make_never_puts_one_photo_on_two_sides(tmp_path, seed):
    random = np.random.default_rng(seed)
    scenes = [*range(10), *random.integers(0, 10, random.integers(5, 30))]
    for index, scene in enumerate(scenes):
        size = [(96, 128), (120, 120), (150, 200)][random.integers(3)]
        image = photo(1000 * seed + scene, *size)[:, :: random.choice([1, -1])]
        save(tmp_path / f"data/gt/{100 + index}.{random.choice(['png', 'jpg'])}", image)
        save(tmp_path / f"data/hazy/{100 + index}_0.8.jpg", veiled(image, index))
    val, test = map(int, random.integers(1, 4, 2))
    manifest = shard(tmp_path / "data", val=val, test=test)
    held = defaultdict(set)
    for pair in manifest.pairs:
        held[pair.split].add(scenes[int(pair.clear.path[3:6]) - 100])
    assert [len(held[split]) for split in ("train", "val", "test")] == [10 - val - test, val, test]
    assert len({pair.scene for pair in manifest.pairs}) == 10


def test_splits_depend_on_neither_place_nor_packing(tmp_path):
    root = write_pairs(tmp_path / "one/data", plain(20))
    moved = shutil.copytree(root, tmp_path / "two/test/hazy photos")
    manifests = [shard(root), shard(moved), shard(zipped(moved), "from-zip")]
    assert len({manifest.checksum for manifest in manifests}) == 1
    assert counts(manifests[0]) == (16, 2, 2)


def test_an_official_leak_is_kept_reported_and_masked_and_never_becomes_validation(tmp_path):
    pairs = plain(6, "train/") + plain(4, "test/")
    manifest = shard(write_pairs(tmp_path / "data", pairs, scenes=[*range(6), *range(4)]))
    assert counts(manifest) == (5, 1, 4)
    assert manifest.split("val")[0].clear.path in ("train/gt/s104.png", "train/gt/s105.png")
    assert "4 of 6 scenes on two sides" in notes(manifest)
    assert len(masked_keys({"own": manifest.split("train")}, manifest.split("test"))["own"]) == 4


def test_an_official_split_is_not_resized(tmp_path):
    root = write_pairs(tmp_path / "data", plain(6, "train/") + plain(2, "test/"))
    with pytest.raises(InputError, match="already sets the test split") as caught:
        shard(root, test=1)
    assert caught.value.field == ("test",)
    assert counts(shard(root, val=0.5)) == (3, 3, 2)


@pytest.mark.parametrize(("scenes", "expected"), [(1, (1, 0, 0)), (2, (1, 1, 0)), (3, (1, 1, 1))])
def test_a_tiny_dataset_always_keeps_something_to_train_on(tmp_path, scenes, expected):
    assert counts(shard(write_pairs(tmp_path / "data", plain(scenes)))) == expected


def test_holding_out_everything_is_refused(tmp_path):
    with pytest.raises(InputError, match="none to train on"):
        shard(write_pairs(tmp_path / "data", plain(4)), val=2, test=2)


@pytest.mark.parametrize("size", [-1, 1.0, 2.5, True, "5", float("nan")])
def test_a_size_is_a_count_or_a_share(size):
    with pytest.raises(InputError) as caught:
        validated(ShardOptions, {"val": size})
    assert caught.value.field == ("val",)


@pytest.mark.parametrize(
    ("name", "pairs", "scenes"),
    [("NH-HAZE", 55, 55), ("Dense_Haze_NTIRE19", 55, 55), ("SOTS/outdoor", 73, 70), ("SOTS/indoor", 6, 3)],
)
def test_real_scenes_stay_apart_and_raise_no_warning(real_data, tmp_path, name, pairs, scenes):
    manifest = write_shards(real_data / name, tmp_path / "shards")
    assert (len(manifest.pairs), len({pair.scene for pair in manifest.pairs})) == (pairs, scenes)
    assert "Warning" not in notes(manifest)
    assert (counts(manifest) == (45, 5, 5)) == (pairs == 55)


@pytest.mark.parametrize(
    "stray",
    [
        ("figures/shot8_input.png", "figures/shot8.png"),
        ("extra/8_hazy.png", "extra/8_GT.png"),
        ("test/sample_hazy.png", "test/sample_GT.png"),
        ("hazy/example_hazy.png", "GT/example_GT.png"),
        ("hazy/99_hazy.png", "GT/99_GT.png"),
    ],
)
def test_a_stray_pair_does_not_cancel_a_customary_split(tmp_path, stray):
    manifest = shard(write_pairs(tmp_path / "data", [*numbered(range(1, 26)), stray]))
    assert [pair.clear.path for pair in manifest.split("test")] == [c for _, c in numbered(range(21, 26))]


def test_a_set_that_counts_on_has_no_customary_split(tmp_path):
    assert "custom" not in notes(shard(write_pairs(tmp_path / "data", numbered(range(1, 27)))))
