"""What a sweep keeps for a later launch, and what it does with it."""

from pathlib import Path

import pytest
import torch

import sweeps
from lightning_modules.training.supervisor import Supervisor
from sweeps.record.record import read_record

pytestmark = pytest.mark.usefixtures("inline")


def test_a_trial_that_ran_out_of_memory_goes_on_in_a_moved_folder_under_other_settings(
    sweep_file, monkeypatch
):
    path = sweep_file("resources: {checkpoint_seconds: 1e-9}", steps=6)
    after_step = Supervisor.after_step

    def exhaust(supervisor):
        after_step(supervisor)
        if supervisor.taken == 4:
            raise torch.OutOfMemoryError("CUDA out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(Supervisor, "after_step", exhaust)
        assert [row.status for row in sweeps.run(path, "first").rows] == ["out_of_memory"]
    Path("first").rename("moved")
    changes = ["resources.checkpoint_seconds=9", "resources.cpus_per_trial=1", "wandb={mode: disabled}"]
    [row] = sweeps.run(path, "moved", changes).rows
    assert row.score == sweeps.run(path, "undisturbed").rows[0].score
    assert [outcome.taken for outcome in read_record("moved").outcomes.values()] == [2]


def test_only_the_final_weights_of_finished_trials_outlast_a_search_that_stops_early(sweep_file):
    text = "space: {lr: [0.01, 0.006, 0.003, 1e-8, 1e-9, 1e30]}\nsearch: {early_stopping: true}"
    rows = sweeps.run(sweep_file(text, steps=16)).rows
    assert {row.status for row in rows} == {"finished", "pruned", "diverged"}
    kept = {Path(row.checkpoint).name for row in rows if row.status == "finished"}
    assert {path.name for path in Path("runs/tiny/checkpoints").glob("*.pt")} == kept
