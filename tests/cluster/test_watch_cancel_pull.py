"""`status --watch`, `cancel` and `pull`, on runs of this machine."""

import json
import subprocess
from pathlib import Path

import pytest

import sweeps
from data_shards.errors import InputError
from sweeps.record.record import read_record
from sweeps.record.writer import locked
from sweeps.scheduling.time_left import seconds_left
from tests.cluster.support import HAZESWEEP, wait_for


def test_cancel_lets_a_local_run_save_and_a_watcher_sees_it_stop(sweep_file, hazesweep):
    driver = subprocess.Popen([*HAZESWEEP, "train", sweep_file(steps=10**6), "--out", "run"])
    try:
        wait_for(lambda: Path("run/run.json").exists() and any(t.step for t in sweeps.status("run").running))
        watching = [*HAZESWEEP, "status", "run", "--watch", "--interval=0.2", "--format=json"]
        watcher = subprocess.Popen(watching, stdout=subprocess.PIPE, text=True)
        assert json.loads(watcher.stdout.readline())["state"] == "running"
        assert f"Stopped process {driver.pid}." in hazesweep("cancel", "run").out
        assert driver.wait(300) == 75
    finally:
        driver.kill()
    assert json.loads(watcher.communicate()[0].splitlines()[-1])["state"] == "interrupted"
    assert list(Path("run/checkpoints").glob("*.pt"))
    assert hazesweep("cancel", "run").out == "Nothing is running for run.\n"


def test_cancel_spares_a_process_that_only_has_a_dead_drivers_id(sweep_file):
    sweeps.train(sweep_file(), "run")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        note = {"host": subprocess.check_output("hostname", text=True).strip(), "process": bystander.pid}
        Path("run/.driver.json").write_text(json.dumps(note))
        assert sweeps.cancel("run").stopped is None
    assert bystander.returncode == 0


def test_cancel_names_the_lock_of_a_driver_on_another_machine(hazesweep, tmp_path):
    (tmp_path / ".driver.json").write_text(json.dumps({"host": "far", "process": 1}))
    with locked(tmp_path):
        refused = hazesweep("cancel", tmp_path)
    assert f"Cancel it there. If that machine is down, delete {tmp_path}/.lock." in refused.err


@pytest.mark.parametrize("command", ["status", "cancel", "pull"])
def test_a_folder_that_is_no_run_is_refused(hazesweep, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    refused = hazesweep(command, "absent")
    assert (refused.status, "absent is not a run folder" in refused.err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_time_left_is_the_steps_to_come_at_the_recorded_speed(sweep_file, inline):
    sweeps.run(sweep_file("space: {mixture: [a, b, c]}", steps=10), "run")
    lines = Path("run/log.jsonl").read_text().splitlines(keepends=True)
    second_start = [number for number, line in enumerate(lines) if '"started"' in line][1]
    Path("run/log.jsonl").write_text("".join(lines[: second_start + 1]))
    record = read_record("run")
    [job] = record.running
    # One trial of ten steps is done, and six steps of the second and all of the third are to come.
    assert seconds_left(record, {job: 4}) == pytest.approx(1.6 * record.spent.device_seconds)
    assert sweeps.status("run").seconds_left is None


def test_pull_brings_logs_and_curves_and_skips_a_file_that_has_vanished(sweep_file):
    sweeps.train(sweep_file(), "far/tiny")
    for name in ("logs/t001/a.log", "tensorboard/t001/events", "logs/.hidden"):
        Path("far/tiny", name).parent.mkdir(parents=True, exist_ok=True)
        Path("far/tiny", name).write_text(name)
    Path("far/tiny/logs/gone.log").symlink_to("absent")
    sweeps.pull("far/tiny")
    for name in ("logs/t001/a.log", "tensorboard/t001/events"):
        assert Path("runs/tiny", name).read_text() == name
    assert not {".hidden", "gone.log"} & {path.name for path in Path("runs/tiny/logs").iterdir()}


def test_pull_brings_the_record_and_only_the_winner_and_loses_nothing(sweep_file, inline):
    sweeps.run(sweep_file("space: {mixture: [a, b]}"), "far/tiny")
    assert sweeps.pull("far/tiny").out == "runs/tiny"
    assert len(list(Path("runs/tiny/checkpoints").iterdir())) == 1

    there = sweeps.run(sweep_file("space: {mixture: [a, b, 1:1:1]}"), "far/tiny")
    winner = Path(sweeps.pull("far/tiny").winner)
    assert [row.score for row in sweeps.leaderboard("runs/tiny").rows] == [row.score for row in there.rows]
    assert winner.read_bytes() == Path(there.rows[0].checkpoint).read_bytes()

    sweeps.run(sweep_file("space: {mixture: [a, b, 1:1:1, c]}"), "runs/tiny")
    sweeps.train(sweep_file(), "other")
    refusals = {
        "runs/tiny": "holds results",
        "other": "holds results",
        "far": "not a run",
        "far/tiny": "already",
    }
    for out, message in refusals.items():
        with pytest.raises(InputError, match=message):
            sweeps.pull("far/tiny", out)
    assert len(sweeps.leaderboard("runs/tiny").rows) == 4
