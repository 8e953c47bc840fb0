import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sweeps
from sweeps.record.record import read_record
from sweeps.record.writer import locked

pytestmark = pytest.mark.usefixtures("inline")
GRID = "space: {mixture: [a, b]}"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("steps=6", "steps was 5 and is now 6"),
        ("model=ld_net", "model.name was aod_net and is now ld_net"),
        ("seed=4", "seed 0"),
        ("space.mixture=[a, c]", "mixture = b"),
        ("space.lr=[0.1]", "without lr"),
        ("sources.c.val=4", "sources.c have changed"),
        ("objective.metric=ssim", "objective.metric was psnr"),
        ("resize=32", "resize was None"),
        ("name=other", "name was tiny"),
    ],
)
def test_a_different_sweep_is_refused_by_name_and_changes_nothing(sweep_file, hazesweep, change, named):
    sweeps.run(sweep_file(GRID), "run")
    before = contents("run")
    result = hazesweep("run", sweep_file(GRID), "--out", "run", "--set", change)
    assert (result.status, named in result.err) == (2, True), result.err
    assert contents("run") == before


def test_a_folder_of_other_files_is_left_alone(sweep_file, hazesweep, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.tex").write_text("years of work")
    assert hazesweep("run", sweep_file(), "--out", "mine").status == 2
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["thesis.tex"]


def test_more_points_more_seeds_and_moved_data_continue_without_repeating_a_job(sweep_file, tiny_sources):
    sweeps.run(sweep_file(GRID))
    shutil.copytree(tiny_sources["a"]["path"], "moved")
    more = [
        "space.mixture=[c, a, b]",
        "search.seeds=2",
        "sources.a.path=moved",
        "resources.checkpoint_seconds=9",
    ]
    board = sweeps.run(sweep_file(GRID), overrides=more)
    assert [row.seeds for row in board.rows] == [[0, 1]] * 3
    assert Path("runs/tiny/log.jsonl").read_text().count('"entry":"started"') == 6


def test_train_and_a_search_never_share_a_folder(sweep_file, hazesweep):
    path = sweep_file(GRID)
    assert sweeps.train(path, overrides=["steps=2", "mixture=a"]).folder == "runs/tiny-train"
    sweeps.run(path)
    assert "it holds a search" in hazesweep("train", path, "--out", "runs/tiny").err
    assert "it holds a single training run" in hazesweep("run", path, "--out", "runs/tiny-train").err


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("space.mixture={simplex: {a: [0, 0.1]}}", "no longer in the sweep"),
        ("search.early_stopping=false", "stopped early"),
    ],
)
def test_a_search_cannot_be_narrowed_afterwards(sweep_file, hazesweep, landscape, change, named):
    landscape(lambda job, shares: shares * [9, 0, 0])
    path = sweep_file("space: {mixture: simplex}", steps=8)
    sweeps.run(path)
    assert named in hazesweep("run", path, "--set", change).err


@pytest.mark.parametrize("method", ["tpe", "mixture"])
def test_a_list_of_mixtures_can_be_widened_to_a_simplex(sweep_file, landscape, method):
    landscape(lambda job, shares: shares)
    path = sweep_file(
        "space: {mixture: [equal, a, 1:1:0], lr: {low: 0.1, high: 1}}\n"
        "search: {trials: 4, early_stopping: false}",
        steps=8,
    )
    sweeps.run(path)
    assert (
        len(
            sweeps.run(
                path, overrides=["space.mixture=simplex", f"search.method={method}", "search.trials=10"]
            ).rows
        )
        >= 10
    )


def test_a_log_cut_short_anywhere_still_opens_and_continues_to_the_same_scores(sweep_file):
    path = sweep_file(GRID)
    expected = {row.trial: row.score for row in sweeps.run(path, "whole").rows}
    log = Path("whole/log.jsonl").read_bytes()
    for cut in range(1, len(log), len(log) // 9):
        shutil.copytree("whole", f"cut{cut}")
        Path(f"cut{cut}/log.jsonl").write_bytes(log[:cut])
        assert sweeps.status(f"cut{cut}").state == "interrupted"
        assert {row.trial: row.score for row in sweeps.run(path, f"cut{cut}").rows} == expected
        assert read_record(f"cut{cut}").complete


def test_two_drivers_cannot_write_one_folder(sweep_file, hazesweep, tmp_path):
    with locked(tmp_path / "run"):
        result = hazesweep("run", sweep_file(), "--out", "run")
    assert (result.status, "another hazesweep is running" in result.err) == (2, True)


def test_status_follows_a_run_as_it_goes(sweep_file):
    seen = []
    sweeps.run(
        sweep_file(GRID),
        progress=lambda activity, *_: activity == "t002" and seen.append(sweeps.status("runs/tiny")),
    )
    assert (seen[0].state, seen[0].trials) == ("running", {"finished": 1, "running": 1})
    assert [(each.trial, each.steps) for each in seen[0].running] == [("t002", 5)]
    final = sweeps.status("runs/tiny")
    assert (final.state, final.best) == ("finished", sweeps.leaderboard("runs/tiny").rows[0].trial)


@pytest.mark.parametrize("command", [["--help"], ["status", "runs/tiny"], ["leaderboard", "runs/tiny"]])
def test_reading_a_run_imports_no_torch_or_ray(sweep_file, command):
    sweeps.run(sweep_file(GRID))
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sweeps", *command], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "typer" in imported) == (0, True)
    assert not imported & {"torch", "ray", "optuna", "wandb", "cv2"}


def test_planning_a_sweep_leaves_the_wait_for_lightning_to_the_workers(sweep_file):
    plan = f"make_plan(SweepFile({str(sweep_file(GRID))!r}), None, lambda *_: None)"
    script = f"""import sys, sweeps.scheduling.driver
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
{plan}
assert "pytorch_lightning" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_run_from_a_newer_version_is_not_misread(sweep_file, hazesweep):
    sweeps.train(sweep_file())
    header = Path("runs/tiny/run.json")
    header.write_text(json.dumps({**json.loads(header.read_text()), "format": 99}))
    assert "newer hazesweep" in hazesweep("leaderboard", "runs/tiny").err
