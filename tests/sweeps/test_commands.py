import json
import shutil
from pathlib import Path

import cv2
import pytest


def test_shard_and_inspect_agree_on_a_real_dataset(real_data, hazesweep, tmp_path):
    expected = {"pairs": 55, "splits": {"train": 45, "val": 5, "test": 5}}
    for command in (["shard", real_data / "NH-HAZE", tmp_path / "s"], ["inspect", tmp_path / "s"]):
        summary = json.loads(hazesweep(*command, "--format", "json").out)
        assert summary.items() >= expected.items()
    assert cv2.imread(summary["sheet"]).std() > 20
    pairs = json.loads(hazesweep("inspect", tmp_path / "s", "--pairs", "--format", "json").out)
    assert pairs[-1].items() >= {"hazy": "55_hazy.png", "clear": "55_GT.png", "split": "test"}.items()


def test_shard_synthesises_haze_and_takes_split_sizes(tiny_sources, hazesweep, tmp_path):
    photos = Path(tiny_sources["a"]["path"], "gt")
    flags = ["--haze", "light,dense", "--copies", 2, "--val", 3, "--test", 0.25, "--format", "json"]
    assert json.loads(hazesweep("shard", photos, tmp_path / "s", *flags).out)["splits"] == {
        "train": 12,
        "val": 6,
        "test": 6,
    }
    assert (
        "--haze: 'thick' is not allowed" in hazesweep("shard", photos, tmp_path / "t", "--haze", "thick").err
    )


def test_inspect_and_check_name_a_damaged_shard(tiny_sources, sweep_file, hazesweep):
    hazesweep("shard", tiny_sources["a"]["path"], "s")
    shard = next(Path("s").glob("*.tar"))
    shard.write_bytes(shard.read_bytes()[::-1])
    for command in (["inspect", "s"], ["check", sweep_file(), "--set", "sources.a=s"]):
        result = hazesweep(*command)
        assert (result.status, shard.name in result.err) == (2, True)


def test_check_shows_the_plan_and_draws_crops_without_training(sweep_file, hazesweep):
    path = sweep_file(
        "space: {mixture: [5:1:0, 1:1:1]}\nsearch: {seeds: 2}\nobjective: {across: {a: 3, b: 1}}", steps=70
    )
    plan = json.loads(hazesweep("check", path, "--format", "json").out)
    assert (plan["trials"], plan["steps"], plan["seconds"] > 0) == (2, 280, True)
    assert {
        name: (source["objective_weight"], source["repeats"]) for name, source in plan["sources"].items()
    } == {
        "a": (0.75, [20, 50]),
        "b": (0.25, [10, 20]),
        "c": (0, [0, 20]),
    }
    assert [path.name for path in Path("runs/tiny").iterdir()] == ["batches.png"]
    assert "2 configuration(s) on 2 seed(s)" in hazesweep("check", path).out


def test_nothing_is_written_into_a_dataset(tiny_sources, sweep_file, hazesweep):
    shutil.copytree(tiny_sources["a"]["path"], "mine")
    before = {path: path.stat().st_mtime_ns for path in Path("mine").rglob("*")}
    assert hazesweep("train", sweep_file(), "--set", "sources.a=mine").status == 0
    assert hazesweep("train", sweep_file(), "--set", "sources.a=mine", "--out", "mine/run").status == 2
    assert {path: path.stat().st_mtime_ns for path in Path("mine").rglob("*")} == before


def test_the_cache_can_be_shown_and_cleared(sweep_file, hazesweep, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    hazesweep("train", sweep_file())
    shown = json.loads(hazesweep("cache", "--format", "json").out)
    assert sum(entry["bytes"] for entry in shown["entries"]) == 3 * 10 * 2 * (40 * 48 * 3 + 24)
    assert len(shown["shards"]) == 3
    cleared = json.loads(hazesweep("cache", "--clear", "--shards", "--format", "json").out)
    assert (cleared["entries"], cleared["shards"]) == ([], {})


def test_models_lists_sizes_at_default_options(hazesweep):
    sizes = {
        model["name"]: model["parameters"]
        for model in json.loads(hazesweep("models", "--format", "json").out)
    }
    assert sizes.items() >= {"ffa_net": 4_455_913, "aod_net": 1761, "gunet": 844_899, "dcp": 0}.items()


@pytest.mark.usefixtures("inline")
def test_names_stay_text_in_the_table(sweep_file, hazesweep):
    result = hazesweep("run", sweep_file("rows: {'[red]x :smile:': {}, '$(y)': {lr: 0.1}}"))
    assert all(name in result.out for name in ("[red]x :smile:", "$(y)", "hazy input"))


def test_a_run_in_which_nothing_finished_exits_with_1(sweep_file, hazesweep):
    result = hazesweep("train", sweep_file(lr=1e30, optimizer="sgd"))
    assert (result.status, "diverged" in result.out) == (1, True)
