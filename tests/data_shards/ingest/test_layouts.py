import unicodedata

import pytest

from data_shards.errors import InputError
from tests.data_shards.raw_datasets import (
    counts,
    notes,
    pairing,
    photo,
    plain,
    save,
    shard,
    veiled,
    write_pairs,
    zipped,
)


def named(hazy, clear, numbers=range(1, 5), split=None):
    return [(hazy.format(n), clear.format(n), split) for n in numbers]


def official(hazy, clear, train="train", test="test", second="test"):
    return [
        *named(hazy.replace("@", train), clear.replace("@", train), split="train"),
        *named(hazy.replace("@", test), clear.replace("@", test), range(1, 3), second),
    ]


LAYOUTS = {
    "Haze4K": official("@/haze/{}_0.74_1.6.png", "@/gt/{}.png"),
    "Haze4K nested twice": official("Haze4K/@/@/haze/{}_0.74_1.6.png", "Haze4K/@/@/gt/{}.png"),
    "Haze4K on Kaggle, same names": official("@/IN/{}.png", "@/GT/{}.png", "Haze4K-T", "Haze4K-V"),
    "Haze4K on Kaggle, ids": official("@/IN/{}_0.5_1.2.png", "@/GT/{}.png", "Haze4K-T", "Haze4K-V"),
    "NH-HAZE": named("NH-HAZE/{:02}_hazy.png", "NH-HAZE/{:02}_GT.png"),
    "NH-HAZE2": named("NH-hazy/{:02}.png", "NH-GT/{:02}.png"),
    "Dense-Haze": named("Dense_Haze_NTIRE19/hazy/{:02}_hazy.png", "Dense_Haze_NTIRE19/GT/{:02}_GT.png"),
    "O-HAZE": named(
        "# O-HAZY NTIRE 2018/hazy/{:02}_outdoor_hazy.JPG", "# O-HAZY NTIRE 2018/GT/{:02}_outdoor_GT.jpg"
    ),
    "ITS": [
        pair for k in (1, 2, 10) for pair in named(f"hazy/{{}}_{k}_0.98796.png", "clear/{}.png", (1, 2, 10))
    ],
    "ITS renamed": named("ITS_haze/{}_1_0.9.png", "ITS_clear/{}.png"),
    "OTS": [
        *named("haze/part1/{:04}_0.8_0.04.jpg", "clear/{:04}.jpg"),
        *named("haze/part2/{:04}_1_0.2.jpg", "clear/{:04}.jpg", range(3, 7)),
    ],
    "SOTS, both halves": [
        *(pair for k in (1, 2) for pair in named(f"indoor/hazy/{{}}_{k}.png", "indoor/gt/{}.png", (1, 2))),
        *named("outdoor/hazy/{:04}_0.8_0.2.jpg", "outdoor/gt/{:04}.png"),
    ],
    "RESIDE whole": official("@/hazy/{}_1.png", "@/clear/{}.png", "ITS", "SOTS/indoor"),
    "ITS beside OTS": [
        *named("ITS/hazy/{}_1_0.9.png", "ITS/clear/{}.png"),
        *named("OTS/haze/{:04}_0.8_0.04.jpg", "OTS/clear/{:04}.jpg"),
    ],
    "train and eval": official("@/hazy/{}.png", "@/gt/{}.png", test="eval", second="val"),
    "RESIDE-6K": official("@/hazy/{}.jpg", "@/GT/{}.jpg"),
    "FRIDA2": [pair for kind in "UKLM" for pair in named(kind + "080-{:06}.png", "LIma-{:06}.png")],
    "DehazeFormer": official("@/hazy/1_{}_0.9.png", "@/GT/1_{}_0.9.png"),
    "MB-TaylorFormer": official("@/Haze/{}.png", "@/GT/{}.png", "Train", "Test"),
    "DeHamer": [
        *named("train_NH/haze/{}.png", "train_NH/clear_images/{}.png", split="train"),
        *named("valid_NH/input/{}.png", "valid_NH/gt/{}.png", split="val"),
    ],
    "side above split": official("hazy/@/{}.png", "clean/@/{}.png"),
    "side beside split": official("@_hazy/{}.png", "@_gt/{}.png"),
    "zero padding dropped": named("HAZY/{}.PNG", "ground/{:04}.jpeg", (1, 2, 10, 100)),
    "camel case": named("hazyImages/myPhoto{}.png", "GTImages/myphoto{}.png"),
    "haze-free": named("haze/{}.png", "haze-free/{}.png"),
    "hazy names on both sides": named("input/{}_hazy.png", "target/{}_hazy.png"),
    "only one side marked": named("{}_hazy.png", "{}.png"),
    "a folder for each scene": named("scene {}/hazy.png", "scene {}/gt.png"),
    "a hazy folder for each scene": [
        pair for k in (1, 2) for pair in named(f"hazy/{{}}/{k}.png", "gt/{}.png")
    ],
    "densities in folders": [
        pair for k in ("light", "thick") for pair in named(f"hazy/{k}/{{}}.png", "hazefree/{}.png")
    ],
    "spaces and accents": named("Brume d'été/hazy/Forêt {}.png", "Brume d'été/gt/forêt {}.png"),
}


@pytest.mark.parametrize("packed", [False, True], ids=["folder", "zip"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_pairs_and_keeps_its_splits(tmp_path, name, packed):
    pairs = LAYOUTS[name]
    root = write_pairs(tmp_path / "hazy test set", pairs)
    for litter in ("__MACOSX/hazy/._1.png", "Thumbs.db", ".DS_Store", "._1_hazy.png", "README.txt"):
        (root / litter).parent.mkdir(parents=True, exist_ok=True)
        (root / litter).write_bytes(b"litter")
    manifest = shard(zipped(root) if packed else root)
    top = "hazy test set/" if packed else ""
    assert pairing(manifest) == {top + hazy: top + clear for hazy, clear, _ in pairs}
    splits = {pair.hazy.path: pair.split for pair in manifest.pairs}
    for hazy, _, split in pairs:
        assert splits[top + hazy] in {None: ("train", "val", "test"), "train": ("train", "val")}.get(
            split, (split,)
        )
    assert counts(manifest)[1] > 0
    assert "Warning" not in notes(manifest)


@pytest.mark.parametrize("folder", ["trans", "ITS_trans", "depth", "vis_depth_map", "results", "hazy/depth"])
def test_images_of_neither_side_are_left_out_and_mentioned(tmp_path, folder):
    root = write_pairs(tmp_path / "data", plain(3))
    save(root / folder / "s100.png", photo(50))
    manifest = shard(root)
    assert pairing(manifest) == dict(plain(3))
    assert f"1 in {folder}/" in notes(manifest)


def test_accents_match_however_they_are_encoded(tmp_path):
    pairs = [(f"hazy/{unicodedata.normalize('NFD', name)}.png", f"gt/{name}.png") for name in ("été", "ete")]
    assert pairing(shard(write_pairs(tmp_path / "data", pairs))) == dict(pairs)


def test_linked_folders_are_followed_but_not_in_a_circle(tmp_path):
    write_pairs(tmp_path / "elsewhere", plain(3))
    root = tmp_path / "data"
    root.mkdir()
    for name in ("hazy", "gt"):
        (root / name).symlink_to(tmp_path / "elsewhere" / name)
    (root / "again").symlink_to(root)
    assert pairing(shard(root)) == dict(plain(3))


@pytest.mark.parametrize(
    ("pairs", "options"),
    [
        (named("A/{}.png", "B/{}.png"), {"hazy": "A", "clear": "./B/"}),
        (named("shots [1]/{}.png", "shots 1/{}.png"), {"hazy": "shots [1]", "clear": "shots 1"}),
        (named("images/{}.png", "gt/{}.png"), {"hazy": "images"}),
        (named("{}_a.png", "{}_b.png"), {"hazy": "*_a.png", "clear": "*_b.png"}),
        (official("@/foo/{}.png", "@/bar/{}.png"), {"hazy": "*/foo", "clear": "bar"}),
    ],
)
def test_names_that_say_nothing_need_the_options(tmp_path, pairs, options):
    root = write_pairs(tmp_path / "data", pairs)
    with pytest.raises(InputError, match=r"(?s)Found: \d+ in .*--hazy and --clear"):
        shard(root)
    assert pairing(shard(root, **options)) == {hazy: clear for hazy, clear, _ in pairs}


@pytest.mark.parametrize(("rival", "option"), [("input", {"hazy": "hazy"}), ("gt_old", {"clear": "gt"})])
def test_two_folders_for_one_side_are_never_guessed_between_if_both_fit(tmp_path, rival, option):
    root = write_pairs(tmp_path / "data", plain(3))
    for n in range(3):
        save(root / rival / f"s10{n}.png", veiled(photo(n), 9) if rival == "input" else photo(n) // 2)
    with pytest.raises(InputError, match=f"{rival}/s100.png.*--hazy"):
        shard(root, skip_bad=True)
    assert pairing(shard(root, **option)) == dict(plain(3))


def test_an_option_that_selects_nothing_lists_what_there_is(tmp_path):
    with pytest.raises(InputError, match="3 in gt/, 3 in hazy/") as caught:
        shard(write_pairs(tmp_path / "data", plain(3)), clear="truth")
    assert caught.value.field == ("clear",)


@pytest.mark.parametrize(
    ("pairs", "lost"),
    [
        (plain(5), "gt/s101.png"),
        ([pair for k in (1, 2) for pair in named(f"hazy/{{}}_{k}.png", "gt/{}.png")], "gt/4.png"),
        ([(f"hazy/{name}.png", f"gt/{name}.png") for name in ("1", "1_2", "1_3")], "gt/1_3.png"),
        (official("@/haze/{}_0.5.png", "@/gt/{}.png"), "test/gt/2.png"),
        (official("@/haze/{}.png", "@/gt/{}.png"), "test/gt/*"),
        (official("@/haze/{}.png", "@/gt/{}.png", "indoor", "outdoor"), "outdoor/gt/*"),
    ],
)
def test_a_missing_clear_image_is_never_replaced_by_another(tmp_path, pairs, lost):
    root = write_pairs(tmp_path / "data", pairs)
    for path in list(root.glob(lost)):
        path.unlink()
    left = {hazy: clear for hazy, clear, *_ in pairs if (root / clear).exists()}
    assert pairing(shard(root, skip_bad=True)) == left


def test_an_id_that_could_be_at_either_end_is_settled_by_the_pictures(tmp_path):
    pairs = named("hazy/1_{}.png", "gt/{}.png")
    assert pairing(shard(write_pairs(tmp_path / "data", pairs))) == {hazy: clear for hazy, clear, _ in pairs}


def test_an_id_that_fits_at_either_end_in_name_and_picture_is_refused(tmp_path):
    root = write_pairs(tmp_path / "data", named("hazy/1_{}.png", "gt/{}.png"), scenes=[7] * 4)
    with pytest.raises(InputError, match=r"hazy/1_2.png: it could belong to gt/1.png, gt/2.png"):
        shard(root)


def test_photos_without_ground_truth_are_refused(tmp_path):
    save(tmp_path / "RTTS/JPEGImages/BD_Baidu_087.png", photo(0))
    with pytest.raises(InputError, match="1 in JPEGImages/"):
        shard(tmp_path / "RTTS")
