import cv2
import numpy as np
import pytest

from data_shards.errors import InputError
from data_shards.ingest.options import Haze
from tests.data_shards.raw_datasets import notes, pairing, photo, save, shard, veiled, write_pairs

NUMBERS = range(1, 7)


def grey(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def labels(image):
    return np.array([[128, 64, 128], [70, 70, 70], [0, 0, 142], [220, 220, 0]], np.uint8)[grey(image) // 64]


def colour_scale(image):
    return cv2.applyColorMap(grey(image), cv2.COLORMAP_JET)


def another(image):
    return photo(int(image.sum()))


def figure(image):
    return np.hstack([veiled(image), image])


def write(root, hazy, clear, extra, make):
    for number in NUMBERS:
        save(root / hazy.format(number), veiled(photo(number)))
        save(root / clear.format(number), photo(number))
        save(root / extra.format(number), make(photo(number)))
    return {hazy.format(number): clear.format(number) for number in NUMBERS}


@pytest.mark.parametrize("flags", [{}, {"hazy": "NYU_Hazy", "clear": "NYU_GT"}, {"skip_bad": True}])
def test_a_depth_map_beside_the_photo_is_never_the_clear_side(tmp_path, flags):
    names = "NYU_Hazy/{}_Hazy.bmp", "NYU_GT/{}_Image_.bmp", "NYU_GT/{}_Depth_.bmp"
    wanted = write(tmp_path / "data", *names, grey)
    assert pairing(shard(tmp_path / "data", **flags)) == wanted


@pytest.mark.parametrize(
    ("hazy", "clear", "extra", "make"),
    [
        ("hazy/{}.png", "gt/{}_rgb.png", "gt/{}.png", labels),
        ("hazy/{}.png", "gt/{}_im0.png", "gt/{}.png", colour_scale),
        ("hazy/{}.png", "gt/{}.png", "gt/{}_d.png", grey),
        ("hazy/{}.png", "gt/{}.jpg", "gt/{}.png", labels),
        ("hazy/{}.png", "clear/{}.png", "gt/{}.png", labels),
        ("hazy/{}.png", "gt/{}.png", "gt_old/{}.png", another),
        ("hazy/{}.png", "gt/rgb/{}.png", "gt/ids/{}.png", labels),
        ("hazy/{}.png", "gt/{}.png", "gt/{}_compare.png", figure),
        ("foggy/a_{}_left_foggy_0.01.png", "left/a_{}_left.png", "gtFine/a_{}_gtFine_color.png", labels),
        ("hazy/{}.png", "gt/{}.png", "hazy/{}_t.png", grey),
        ("hazy/{}.png", "gt/{}.png", "hazy/{}_seg.png", another),
        ("hazy/{}.png", "gt/{}.png", "input/{}.png", grey),
        ("hazy/{}.png", "gt/{}.png", "hazy/s1/{}.png", grey),
        ("{}_hazy.png", "{}.png", "{}_label.png", labels),
        ("hazy/{}.png", "gt/{}.png", "results/{}_hazy.png", lambda image: veiled(image, 5)),
        ("hazy/{}.png", "gt/{}.png", "restored/{}.png", veiled),
    ],
)
def test_maps_and_figures_lose_to_the_photos(tmp_path, hazy, clear, extra, make):
    wanted = write(tmp_path / "data", hazy, clear, extra, make)
    manifest = shard(tmp_path / "data")
    assert pairing(manifest) == wanted
    assert "Left out" in notes(manifest)


def test_a_lost_photo_is_not_replaced_by_its_map(tmp_path):
    wanted = write(tmp_path / "data", "hazy/{}.png", "gt/{}_rgb.png", "gt/{}.png", labels)
    (tmp_path / "data" / wanted.pop("hazy/3.png")).unlink()
    assert pairing(shard(tmp_path / "data", skip_bad=True)) == wanted


def test_ground_truth_may_be_called_label(tmp_path):
    pairs = [(f"input/{n}.png", f"gt/{n}_label.png") for n in NUMBERS]
    assert pairing(shard(write_pairs(tmp_path / "data", pairs))) == dict(pairs)


def test_maps_with_no_better_match_get_a_warning(tmp_path):
    for number in NUMBERS:
        save(tmp_path / f"data/hazy/{number}.png", veiled(photo(number)))
        save(tmp_path / f"data/gt/{number}.png", grey(photo(number)))
    assert "6 of 6 pairs seem to have a grey image" in notes(shard(tmp_path / "data"))


def test_synthetic_haze_is_not_laid_over_depth_maps(tmp_path):
    write(tmp_path / "data", "other/{}.png", "gt/{}.png", "gt/{}_depth.png", grey)
    manifest = shard(tmp_path / "data", clear="gt", haze=Haze())
    assert set(pairing(manifest).values()) == {f"gt/{number}.png" for number in NUMBERS}
    assert "6 of the 6 photos have a depth map" in notes(manifest)


@pytest.mark.parametrize("extras", ["SAR/train", "second_sensor"])
def test_a_side_word_in_the_name_of_a_subset_marks_no_side(tmp_path, extras):
    wanted = {}
    for top in ("Haze1k_thin", "Haze1k_thick"):
        names = "dataset/train/input/{}-inputs.png", "dataset/train/target/{}-targets.png", extras + "/{}.png"
        wanted |= write(tmp_path / "data", *(f"{top}/{name}" for name in names), another)
    assert pairing(shard(tmp_path / "data")) == wanted


@pytest.mark.parametrize("skip_bad", [False, True])
def test_skipping_is_neither_advised_nor_done_where_it_leaves_wrong_pairs(tmp_path, skip_bad):
    root = write_pairs(tmp_path / "data", [(f"hazy/{n}.png", f"gt/{n + 1}.png") for n in range(8)])
    with pytest.raises(InputError, match="two different scenes") as caught:
        shard(root, skip_bad=skip_bad)
    assert "skip" not in str(caught.value).replace(str(tmp_path), "")
