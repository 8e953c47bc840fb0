import json
import shutil
from pathlib import Path

import pytest
import torch

import sweeps
from data_shards.errors import InputError
from lightning_modules.networks import NETWORKS
from lightning_modules.training import job as training
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from sweeps.scheduling.driver import carry_out, in_this_process

pytestmark = pytest.mark.usefixtures("inline")
# Rates too small to change a weight, so that a score tells which weights a trial started from.
RATES = "space: {lr: [1e-15, 2e-15]}"


def state(seed):
    torch.manual_seed(seed)
    return NETWORKS.build("aod_net").state_dict()


def score_of(seed):
    torch.save(state(seed), "reference.pth")
    return pytest.approx(sweeps.evaluate("aod_net", "runs/tiny", split="val", weights="reference.pth").psnr)


def scores(board):
    return [row.score for row in board.rows]


@pytest.fixture
def sweep(sweep_file):
    path = sweep_file(RATES, weights="start.pth", steps=1)
    torch.save(state(0), "start.pth")
    return path


def test_weights_that_are_overwritten_during_a_sweep_reach_no_trial(sweep, monkeypatch):
    run_job = training.run_job

    def overwriting(*arguments):
        torch.save(state(1), "start.pth")
        return run_job(*arguments)

    monkeypatch.setattr(training, "run_job", overwriting)
    assert scores(sweeps.run(sweep)) == [score_of(0)] * 2 != [score_of(1)] * 2
    final = sweeps.recommend("runs/tiny").sweep_file
    assert scores(sweeps.train(final, overrides=["train_on=train"])) == [score_of(0)]
    assert scores(sweeps.run("runs/tiny/sweep.resolved.yaml", "again")) == [score_of(0)] * 2


def test_changed_weights_are_refused_until_they_are_restored_from_the_copy(sweep):
    sweeps.run(sweep)
    torch.save(state(1), "start.pth")
    with pytest.raises(InputError, match="starting `weights` have changed") as refusal:
        sweeps.run(sweep)
    shutil.copy(str(refusal.value).partition("earlier ones in ")[2].partition(")")[0], "start.pth")
    assert scores(sweeps.run(sweep)) == [score_of(0)] * 2


def test_a_sweep_continues_from_its_copy_when_the_file_is_gone(sweep):
    sweeps.run(sweep)
    Path("start.pth").unlink()
    assert scores(sweeps.run(sweep, overrides=["space.lr=[1e-15, 2e-15, 3e-15]"])) == [score_of(0)] * 3


def test_a_requeued_cluster_job_continues_from_its_copy(sweep):
    sweeps.run(sweep)
    torch.save(state(1), "start.pth")
    file = SweepFile(sweep, ["space.lr=[1e-15, 2e-15, 3e-15]"], code=SweepFile(sweep).code)
    carry_out(make_plan(file, None, lambda *_: None), in_this_process, lambda *_: None)
    assert scores(sweeps.leaderboard("runs/tiny")) == [score_of(0)] * 3


def test_weights_that_change_before_they_are_copied_stop_the_start(sweep):
    plan = make_plan(SweepFile(sweep), None, lambda *_: None)
    torch.save(state(1), "start.pth")
    with pytest.raises(InputError, match="Run the same command again"):
        carry_out(plan, in_this_process, lambda *_: None)
    assert scores(sweeps.run(sweep)) == [score_of(1)] * 2


def test_the_raw_and_the_averaged_weights_of_one_file_are_two_rows(sweep_file):
    sweep = sweep_file("space: {weights: [both.pth, both.raw.pth]}", lr=1e-15, steps=1)
    torch.save({"params": state(0), "params_ema": state(1)}, "both.pth")
    shutil.copy("both.pth", "both.raw.pth")
    found = {row.params["weights"]: row.score for row in sweeps.run(sweep).rows}
    assert found == {"both.pth": score_of(1), "both.raw.pth": score_of(0)}
    notes = sweeps.evaluate("aod_net", "runs/tiny", weights="both.pth").notes
    assert "averaged weights under 'params_ema' in both.pth, not the raw ones under 'params'" in notes[0]


def test_a_run_that_began_on_raw_weights_and_has_no_copy_continues_on_them(sweep):
    torch.save({"params": state(0), "params_ema": state(1)}, "start.pth")
    shutil.copy("start.pth", "start.raw.pth")
    sweeps.run(sweep, overrides=["trial.weights=start.raw.pth"])
    shutil.rmtree("runs/tiny/starting-weights")
    assert scores(sweeps.run(sweep, overrides=["space.lr=[1e-15, 2e-15, 3e-15]"])) == [score_of(0)] * 3
    assert json.loads(Path("runs/tiny/starting-weights/index.json").read_text())["start.pth"].endswith(
        ".raw.pth"
    )
