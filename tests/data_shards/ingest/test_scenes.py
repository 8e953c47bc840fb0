from collections import defaultdict

import cv2
import numpy as np
import pytest

from data_shards.common.progress import silent
from data_shards.errors import InputError
from data_shards.images.decoding import decode
from data_shards.ingest.options import Haze
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.sources import open_sources
from tests.data_shards.raw_datasets import counts, notes, photo, save, shard, veiled


def panorama(seed, height, width):
    coarse = np.random.default_rng([7, seed]).integers(0, 256, (height // 6, width // 6, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def frames(seed, count=6):
    wide = panorama(seed, 48, 64 + 5 * count)
    return [wide[:, 5 * frame : 5 * frame + 64] for frame in range(count)]


def tiles(seed, whole=None):
    whole = panorama(seed, 96, 192) if whole is None else whole
    return [tile for row in np.array_split(whole, 2) for tile in np.array_split(row, 3, axis=1)]


def unlike(seed):
    """Pieces that only their names can connect."""
    return [photo([seed, piece]) for piece in range(6)]


def write(root, name, pieces, groups=5):
    """Each clear path's true group. `name` may use the group, the piece, its place and a running number."""
    truth = {}
    shuffled = np.random.default_rng(0).permutation(1000)
    for group in range(groups):
        for piece, image in enumerate(pieces(group)):
            row, column = divmod(piece, 3)
            path = name.format(
                g=group + 1,
                p=piece,
                n=len(truth),
                row=row,
                column=column,
                top=48 * row,
                left=64 * column,
                back=groups - group,
                shuffled=shuffled[len(truth)],
                word=["harbour", "lane", "forest", "bridge", "square"][group % 5],
            )
            save(root / path.replace("@", "gt"), image)
            save(root / path.replace("@", "hazy"), veiled(image))
            truth[path.replace("@", "gt")] = group
    return truth


def partition(labels):
    groups = defaultdict(set)
    for path, label in labels.items():
        groups[label].add(path)
    return {frozenset(group) for group in groups.values()}


def scenes(manifest):
    return partition({pair.clear.path: pair.scene for pair in manifest.pairs})


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("@/C{g:03}/{p:05}.jpg", unlike),
        ("@/J{g:03}_{back}/{p:05}.jpg", frames),
        ("@/C{g:03}/{n:05}.png", frames),
        ("{word}/@/{p}.png", frames),
        ("clip{g}/@/{n}.png", unlike),
        ("@/{word}_{n:04}.png", frames),
        ("@/{word}_frame{p}.png", unlike),
        ("@/video{g}_{n}.png", unlike),
        ("@/frame{p}_clip{g}.png", unlike),
        ("@/{n}.png", frames),
        ("@/{p}_{g}.png", frames),
        ("@/frame_{n:04}.png", frames),
        ("@/{shuffled}.png", lambda seed: [panorama(seed, 48, 72)[:, n : n + 64] for n in range(6)]),
        ("@/{g:04}_s{p:03}.png", unlike),
        ("{g:02}_@_s{p:03}.png", unlike),
        ("@/{word}_{left}_{top}.png", unlike),
        ("@/{g}_{row}_{column}.png", unlike),
        ("@/{word}_x{left}_y{top}.png", unlike),
        ("@/{word}{top:03}x{left:03}.png", unlike),
        ("@/{word}_patch{n}.png", unlike),
        ("@/{g:04}_{p}.png", unlike),
        ("@/{word}_{p}.png", tiles),
        ("@/{word}/{p}.png", tiles),
        ("@/{word}/tile_{row}_{column}.png", tiles),
        ("@/{word}/{word}_{column}_{row}.png", tiles),
        ("@/{word}/tile_{p}.png", unlike),
        ("@/{word}/frame_{p}.png", unlike),
    ],
)
def test_a_clip_or_a_tiled_photo_is_one_scene_and_stays_in_one_split(tmp_path, name, pieces):
    truth = write(tmp_path / "data", name, pieces)
    manifest = shard(tmp_path / "data")
    assert scenes(manifest) == partition(truth)
    assert counts(manifest) == (18, 6, 6)
    assert all(pair.hazy.path.replace("hazy", "gt") == pair.clear.path for pair in manifest.pairs)


@pytest.mark.parametrize(
    "name",
    [
        "@/{n}.png",
        "@/s{n:03}.png",
        "@/scene_{n}.png",
        "@/{word}_{p}.png",
        "@/{word}/{p}.png",
        "@/part{g}/{p}.png",
        "@/IMG_2021030{g}_1200{n:02}.png",
    ],
)
def test_separate_photos_stay_separate_scenes(tmp_path, name):
    write(tmp_path / "data", name, unlike)
    assert len(scenes(shard(tmp_path / "data"))) == 30


def test_folders_that_repeat_the_same_photos_are_no_clips(tmp_path):
    write(tmp_path / "data", "level{g}/@/{p}.png", lambda group: unlike(0))
    assert len(scenes(shard(tmp_path / "data"))) == 6


@pytest.mark.parametrize(
    ("name", "pieces", "groups"),
    [
        ("@/patch_{n}.png", unlike, 5),
        ("@/{n}.png", tiles, 5),
        ("@/frame{n}.png", unlike, 5),
        ("@/{n}.png", frames, 1),
    ],
)
def test_signs_that_cannot_be_resolved_stop_and_both_remedies_work(tmp_path, name, pieces, groups):
    truth = write(tmp_path / "data", name, pieces, groups)
    with pytest.raises(InputError, match=r"--scenes.*scene column"):
        shard(tmp_path / "data")
    assert len(scenes(shard(tmp_path / "data", scenes="image"))) == len(truth)
    rows = [f"{path.replace('gt', 'hazy')},{path},{group}" for path, group in truth.items()]
    (tmp_path / "data/pairs.csv").write_text("\n".join(["hazy,clear,scene", *rows]))
    assert scenes(shard(tmp_path / "data/pairs.csv", "../listed")) == partition(truth)


@pytest.mark.parametrize(
    ("name", "rule"), [("@/{word}/{n}.png", "folder"), ("@/{n}{word}.png", r"\d(\D+)\.")]
)
def test_the_user_may_give_the_scenes(tmp_path, name, rule):
    truth = write(tmp_path / "data", name, unlike)
    assert scenes(shard(tmp_path / "data", scenes=rule)) == partition(truth)
    with pytest.raises(InputError, match="does not match"):
        shard(tmp_path / "data", "other", scenes="nowhere")


def test_validation_takes_whole_clips_from_a_given_training_split(tmp_path):
    truth = write(tmp_path / "data", "Train/@/C{g:03}/{p:05}.JPG", frames)
    write(tmp_path / "data", "Test/@/C{g:03}/{p:05}.JPG", lambda seed: frames(50 + seed), 2)
    manifest = shard(tmp_path / "data")
    assert counts(manifest) == (24, 6, 12)
    assert len({truth[pair.clear.path] for pair in manifest.split("val")}) == 1


def test_a_sweep_does_not_train_on_a_clip_that_a_given_split_holds_out(tmp_path):
    write(tmp_path / "data", "@/C{g:03}/{p}.png", unlike)
    rows = ["image,split", "gt/C001/0.png,val", "gt/C001/1.png,train", "gt/C001/2.png,train"]
    (tmp_path / "splits.csv").write_text("\n".join(rows))
    (tmp_path / "sweep.yaml").write_text("{name: clips, sources: {clips: {path: data, splits: splits.csv}}}")
    source = open_sources(SweepFile(tmp_path / "sweep.yaml"), silent, tmp_path / "store")["clips"]
    assert (len(source.masked), len(source.training_pairs)) == (2, 24)
    assert not any("C001" in pair.clear.path for pair in source.training_pairs)


def test_frames_that_count_to_25_get_no_customary_split(tmp_path):
    truth = write(tmp_path / "data", "@/{n}.png", lambda seed: frames(seed, 5))
    for side in ("gt", "hazy"):
        (tmp_path / f"data/{side}/0.png").rename(tmp_path / f"data/{side}/25.png")
    manifest = shard(tmp_path / "data")
    assert "custom" not in notes(manifest)
    assert len(scenes(manifest)) < len(truth) / 3


def test_synthetic_haze_keeps_clips_whole(tmp_path):
    truth = write(tmp_path / "data", "@/{n}.png", frames)
    assert scenes(shard(tmp_path / "data", haze=Haze(copies=2))) == partition(truth)


@pytest.mark.parametrize("name", ["@/{n}.jpg", "@/{word}/{p}.jpg"])
def test_real_photos_filmed_by_a_moving_camera_are_one_scene_each(real_data, tmp_path, name):
    paths = sorted((real_data / "NH-HAZE").glob("*_GT.png"))[::11]

    def filmed(group):
        image = decode(paths[group].read_bytes())
        moves = (cv2.getRotationMatrix2D((60, 150), step, 1 + 0.04 * step) for step in range(6))
        return [cv2.warpAffine(image, move, (400, 300))[60:240, 80:320] for move in moves]

    truth = write(tmp_path / "data", name, filmed)
    assert scenes(shard(tmp_path / "data")) == partition(truth)
