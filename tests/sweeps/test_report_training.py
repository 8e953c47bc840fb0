"""What the report says of the training itself: its loss, and its bill."""

import pytest

import sweeps
from lightning_modules.jobs.schema import CurvePoint
from sweeps.analysis.leaderboard import rank
from sweeps.record.curves import append_points
from sweeps.record.entries import Launched, Started
from sweeps.record.record import read_record
from sweeps.reporting.curves import learning_curves
from tests.sweeps.simulated_runs import SimulatedRun


@pytest.mark.parametrize(("halfway", "validation_charts"), [(None, 0), ([19] * 3, 3)])
def test_each_coloured_row_has_its_training_loss(tmp_path, halfway, validation_charts):
    run = SimulatedRun(tmp_path / "run").add("x", 20, halfway=halfway).add("y", 22, halfway=halfway)
    record = read_record(run.write())
    for number in (1, 2):
        points = [CurvePoint(step=step, values={"loss": number / step, "lr": 9}) for step in (20, 40)]
        append_points(run.folder, record.trials[number][0].jobs[0], points)
    board = rank(record)
    curves = learning_curves(record, board, board.rows[0])
    assert (curves.key, len(curves.charts)) == ([("series0", "y"), ("series1", "x")], validation_charts)
    assert [(line.style.split()[0], line.points) for line in curves.loss.lines] == [
        ("series0", [(20, 0.1), (40, 0.05)]),
        ("series1", [(20, 0.05), (40, 0.025)]),
    ]
    page = sweeps.report(run.folder, pictures=False).path.read_text()
    assert ("<b>training loss</b>" in page, "validated twice" in page) == (True, not validation_charts)


@pytest.mark.parametrize(("gpus", "line"), [(1, "2.0 GPU-hours used of 8.0 held (75% idle)"), (0, None)])
def test_the_gpu_hours_held_stand_beside_those_used(tmp_path, gpus, line):
    run = SimulatedRun(tmp_path / "run").add("x", 20)
    ended = run.entries.pop()
    launch = {"versions": {}, "device": "a device", "planned": 1, "retried": []}
    run.entries += [
        Launched(time=0, gpus_per_trial=gpus, cards=gpus, held_cards=4 * gpus, **launch),
        Started(job=ended.job, time=0),
        ended.model_copy(update={"time": 7200}),
    ]
    page = sweeps.report(run.write(), pictures=False).path.read_text()
    assert line in page if line else "GPU-hours" not in page
