"""The real W&B client, against a stand-in server."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sweeps
from lightning_modules.jobs.schema import CurvePoint, Update
from sweeps.config.wandb_section import Wandb
from sweeps.record.curves import append_points, trial_points
from sweeps.record.entries import Started, Validated
from sweeps.record.record import read_record
from sweeps.record.writer import writing
from sweeps.tracking import follower
from sweeps.tracking.wandb_runs import wandb_runs
from tests.sweeps.simulated_runs import SimulatedRun
from tests.sweeps.wandb_server import serving

KEY = "0123abcd" * 5
# Runs the sweep without Ray, reports every step, and hangs in the given trial at the given step.
HANGING_SWEEP = """
import json, pathlib, sys, time
import sweeps
from lightning_modules.training import supervisor
from sweeps.planning import allocation
from sweeps.record.record import read_record
from sweeps.scheduling import driver, job_queue

driver.on_local_ray, allocation.usable_cpus, supervisor.REPORT_SECONDS = driver.in_this_process, lambda: 1, 0
hear = job_queue.JobQueue.on_update

def hang(queue, job, news):
    hear(queue, job, news)
    if [len(read_record("runs/tiny").outcomes) + 1, json.loads(news).get("step")] == json.loads(sys.argv[1]):
        pathlib.Path("hanging").touch()
        time.sleep(600)

job_queue.JobQueue.on_update = hang
sweeps.run("tiny.yaml")
"""


@pytest.fixture
def server(isolated_network, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with serving() as server:
        for name, value in {
            "WANDB_BASE_URL": server.url,
            "WANDB_API_KEY": KEY,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_CONFIG_DIR": str(tmp_path / "settings"),
            "WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "0.1",
            "NETRC": str(tmp_path / "netrc"),
        }.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def three_trials(tmp_path):
    run = SimulatedRun(tmp_path / "run")
    for number in (1, 2, 3):
        run.add(f"t00{number}", 15 + number, halfway=[11, 12, 13])
    return run.write()


@pytest.fixture
def temporary():
    """A short path, or W&B would put its socket in /tmp instead."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def steps(server):
    return {run: [row["step"] for row in server.rows(run) if "a/psnr" in row] for run in server.config}


@pytest.mark.usefixtures("inline")
def test_a_sweep_that_is_killed_twice_and_synced_twice_leaves_each_point_once(
    server, sweep_file, hazesweep, temporary
):
    path = sweep_file("space: {lr: [0.003, 0.001]}\nvalidate_every: 4\nwandb: {}", steps=12)
    for trial, step, with_wandb in [(1, 7, False), (2, 10, True)]:
        command = [sys.executable, "-c", HANGING_SWEEP, str([trial, step])]
        with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}) as driver:
            try:
                wait_until(lambda: Path("hanging").exists() or driver.poll() is not None)
                Path("hanging").unlink()
                run = f"{read_record('runs/tiny').header.id}-{trial}-0"
                # The server then holds steps past the checkpoint, which are trained again.
                wait_until(lambda run=run, step=step: len(server.rows(run)) == step - 1)
                others = psutil.Process(driver.pid).children(recursive=True)
            finally:
                driver.kill()
        for process in others if with_wandb else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda others=others: not any(map(is_alive, others)))
        assert with_wandb or not [each for each in temporary.rglob("*") if "wandb" in each.name]
    sweeps.run(path)
    after_the_sweep = {run: list(rows) for run, rows in server.history.items()}
    assert [hazesweep("sync", "runs/tiny").status for _ in range(2)] == [0, 0]
    assert server.history == after_the_sweep

    record = read_record("runs/tiny")
    assert len(server.config) == 3
    for number, folder in enumerate(sorted(Path("runs/tiny/tensorboard").glob("t*")), 1):
        rows, points = (
            server.rows(f"{record.header.id}-{number}-0"),
            trial_points(record, record.trials[number][0]),
        )
        assert [row["_step"] for row in rows] == [row["step"] for row in rows] == list(range(1, 13))
        assert [row["loss"] for row in rows] == pytest.approx([point.values["loss"] for point in points])
        assert [row["step"] for row in rows if "a/psnr" in row] == [4, 8, 12]
        events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
        for name in ("loss", "lr", "a/psnr"):
            expected = [(row["step"], pytest.approx(row[name])) for row in rows if name in row]
            assert [(each.step, each.value) for each in events.Scalars(name)] == expected
    assert number == 2


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_no_point_is_added_twice_when_the_servers_summary_lags(server, three_trials):
    sweeps.sync(three_trials)
    server.summary.clear()
    sweeps.sync(three_trials)
    assert steps(server) == {"run-summary": [], **{f"run-{number}-0": [30, 60] for number in (1, 2, 3)}}


def test_a_run_that_an_older_version_began_is_continued(server, three_trials):
    row = json.dumps({"_step": 0, "step": 30, "a/psnr": 11})  # Its `_step` counted the rows.
    server.config["run-1-0"], server.history["run-1-0"], server.summary["run-1-0"] = "{}", [row], row
    sweeps.sync(three_trials)
    assert steps(server)["run-1-0"] == [30, 60]


def test_a_validation_joins_the_training_point_of_its_step(server, tmp_path):
    run = SimulatedRun(tmp_path / "run").add("t001", 15)
    job = run.entries.pop().job
    run.entries.append(Started(job=job, time=0))
    append_points(run.write(complete=False), job, [CurvePoint(step=n, values={"loss": n}) for n in (1, 2)])
    sweeps.sync(run.folder)
    with writing(run.folder, run.header) as writer:
        writer.append(Validated(job=job, update=Update(step=2, means={"a": {"psnr": 11}})))
    sweeps.sync(run.folder)
    assert [(row["loss"], row.get("a/psnr")) for row in server.rows("run-1-0")] == [(1, None), (2, 11)]


def test_a_deleted_run_is_made_again_once_and_blocks_no_other(server, three_trials, hazesweep, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "5")  # The client repeats its request for this long.
    server.deleted.add("run-1-0")
    assert [hazesweep("sync", three_trials).status for _ in range(2)] == [0, 0]
    trials = dict.fromkeys(["run-1-0-copy1", "run-2-0", "run-3-0"], [30, 60])  # noqa: RUF024
    assert steps(server) == {"run-summary": [], **trials}


@pytest.mark.parametrize(
    ("refusal", "reason"), [("refusing", "permission denied"), ("refusing_points", "403")]
)
def test_sync_fails_over_a_refused_run_but_sends_the_others(server, three_trials, hazesweep, refusal, reason):
    getattr(server, refusal).add("run-1-0")
    done = hazesweep("sync", three_trials)
    assert (done.status, "'t001 seed 0'" in done.err, reason in done.err) == (2, True, True)
    assert (server.rows("run-1-0"), steps(server)["run-3-0"]) == ([], [30, 60])
    getattr(server, refusal).clear()
    assert hazesweep("sync", three_trials).status == 0
    assert steps(server)["run-1-0"] == [30, 60]


def test_a_running_sweep_sends_everything_once_an_outage_is_over(server, three_trials, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    monkeypatch.setattr(follower, "RETRY_SECONDS", 0)
    server.is_down, ending = True, threading.Event()

    def recover():
        wait_until(lambda: "the trials continue" in caplog.text)
        server.is_down = False
        del os.environ["WANDB_INIT_TIMEOUT"]
        wait_until(lambda: sum(map(len, steps(server).values())) == 6)
        ending.set()

    threading.Thread(target=recover, daemon=True).start()
    assert follower.follow("W&B", three_trials, partial(wandb_runs, Wandb(), three_trials, 0), ending)
    assert steps(server) == {"run-summary": [], **{f"run-{number}-0": [30, 60] for number in (1, 2, 3)}}


def test_sync_needs_a_login_and_uses_the_server_that_wandb_login_named(
    server, three_trials, hazesweep, monkeypatch
):
    monkeypatch.delenv("WANDB_API_KEY")
    done = hazesweep("sync", three_trials)
    assert (done.status, "wandb login" in done.err, server.config) == (2, True, {})
    monkeypatch.delenv("WANDB_BASE_URL")
    subprocess.run([sys.executable, "-m", "wandb", "login", "--host", server.url, KEY], check=True)
    done = hazesweep("sync", three_trials, "--format", "json")
    assert (json.loads(done.out)["mode"], len(server.config)) == ("online", 4)


def test_pictures_are_sent_only_when_asked_for(server, three_trials, hazesweep):
    job = read_record(three_trials).trials[2][0].jobs[-1]
    (three_trials / "samples").mkdir()
    Image.new("RGB", (9, 3), "red").save(picture := three_trials / f"samples/{job}.jpg")
    for options, copies in [([], 0), (["--upload-images"], 1), (["--upload-images"], 1)]:
        assert hazesweep("sync", three_trials, *options).status == 0
        assert server.uploads.count(picture.read_bytes()) == copies
        assert sum("samples" in row for row in server.rows("run-2-0")) == copies


@pytest.mark.parametrize("project", ["a/b", "x" * 200])
def test_a_name_that_wandb_does_not_allow_is_a_users_mistake(server, three_trials, hazesweep, project):
    done = hazesweep("sync", three_trials, "--project", project)
    assert (done.status, "project" in done.err, server.config) == (2, True, {})
