"""The training curves in the run folder."""

import random

import pytest

import sweeps
from lightning_modules.jobs.schema import CurvePoint, Outcome, Update
from lightning_modules.training import job as training
from sweeps.record.curves import append_points, job_points, trial_points, trial_validations
from sweeps.record.record import read_record
from tests.sweeps.simulated_runs import SimulatedRun


def points(steps, **values):
    return [CurvePoint(step=step, values=values) for step in steps]


@pytest.mark.parametrize("seed", range(10))
def test_each_step_is_read_once_however_often_the_job_was_killed(tmp_path, seed):
    record = read_record(SimulatedRun(tmp_path / "run").add("row", 20).write())
    trial, draw = record.trials[1][0], random.Random(seed)
    [job], saved, expected = trial.jobs, 0, {}
    for attempt in range(6):
        reached = 60 if attempt == 5 else draw.randint(saved, 60)
        append_points(record.folder, job, points(range(saved + 1, reached + 1), loss=attempt))
        expected |= dict.fromkeys(range(saved + 1, reached + 1), attempt)
        if reached:
            with (record.folder / "curves" / f"{job}.jsonl").open("a") as file:
                file.write('{"step": 61, "values": {"loss": 1.0}, "time": 1.0}'[: draw.randrange(40)])
        saved = draw.randint(saved, reached)
    read = [(point.step, point.values["loss"]) for point in trial_points(record, trial)]
    assert read == sorted(expected.items())
    assert len(read) == 60


def test_a_run_without_curves_still_has_its_validations(tmp_path):
    record = read_record(SimulatedRun(tmp_path / "run", "a").add("row", 20, halfway=[15]).write())
    trial = record.trials[1][0]
    assert trial_points(record, trial) == []
    assert trial_validations(record, trial) == {
        30: {"a": {"psnr": 15}},
        60: {"a": {"psnr": pytest.approx(20)}},
    }


def test_trials_share_a_stages_points_and_the_log_holds_none(sweep_file, inline, monkeypatch):
    def run_job(job, runtime, report, *_):
        first, scores = job.earlier_steps, {name: {"psnr": [1, 2, 3], "ssim": [1, 2, 3]} for name in "abc"}
        report(Update(step=first + 2, points=points([first + 1, first + 2], lr=job.stage.lr), means={}))
        last = points([first + 2], extra=1) + points([first + 3], lr=job.stage.lr)
        return Outcome(status="finished", step=first + 3, scores=scores, points=last)

    monkeypatch.setattr(training, "run_job", run_job)
    path = sweep_file("space: {stages.1.lr: [0.1, 0.2]}", stages=[{"steps": 3, "lr": 0.5}, {"steps": 3}])
    record = read_record(sweeps.run(path).folder)
    for number, rate in [(1, 0.1), (2, 0.2)]:
        read = trial_points(record, record.trials[number][0])
        assert [(each.step, each.values["lr"]) for each in read] == list(enumerate([0.5] * 3 + [rate] * 3, 1))
    assert job_points(record, record.trials[1][0].jobs[0])[1].values == {"lr": 0.5, "extra": 1}
    assert len(list((record.folder / "curves").iterdir())) == 3
    assert "points" not in (record.folder / "log.jsonl").read_text()
