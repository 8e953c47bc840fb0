"""Sweeps that go wrong: faults of the machine, crashes, lost checkpoints and a damaged log."""

import errno
import json
import os
import resource
import shutil
from pathlib import Path

import fsspec
import moto
import numpy as np
import pytest
import torch

import sweeps
from data_shards.errors import InputError, StorageError
from lightning_modules.jobs.schema import Outcome, RuntimeConfig
from lightning_modules.training import job as training
from lightning_modules.training.faults import environment_fault
from lightning_modules.training.supervisor import Supervisor
from sweeps.errors import SweepStoppedError
from sweeps.record import entries
from sweeps.record.record import read_record
from sweeps.record.writer import writing
from sweeps.scheduling.failures import error_line, reason_to_stop
from tests.data_shards.test_shard_reader import bucket  # noqa: F401

pytestmark = pytest.mark.usefixtures("inline")
RATES = "space: {lr: [0.001, 0.002, 0.003, 0.004, 0.005, 0.006, 0.007, 0.008]}"


def logged(kind, folder="runs/tiny"):
    lines = map(json.loads, Path(folder, "log.jsonl").read_text().splitlines())
    return [line for line in lines if line["entry"] == kind]


def scores(board):
    return {row.trial: (row.status, row.score, row.seeds, row.test_score) for row in board.rows}


@pytest.fixture
def crashing(landscape, monkeypatch):
    """Simulates training in which a job fails with the message that `message_of` gives it, if any."""

    def install(message_of):
        landscape(lambda job, shares: np.full(3, job.stage.lr * 1000), noise=0.01)
        working = training.run_job

        def run_job(job, *rest):
            message = message_of(job)
            return Outcome(status="failed", message=message) if message else working(job, *rest)

        monkeypatch.setattr(training, "run_job", run_job)

    return install


def test_a_full_disk_stops_the_sweep_at_once_and_the_same_command_continues(
    sweep_file, hazesweep, monkeypatch
):
    path, save = sweep_file("space: {mixture: [a, b, c]}"), training.save_checkpoint

    def save_until_full(checkpoint, place):
        if any(place.parent.glob("*.pt")):
            with Path("/dev/full").open("wb", buffering=0) as full:
                torch.save(checkpoint, full)
        save(checkpoint, place)

    with monkeypatch.context() as patch:
        patch.setattr(training, "save_checkpoint", save_until_full)
        result = hazesweep("run", path)
    assert (result.status, "No space left on device" in result.err, "Traceback" in result.err) == (
        1,
        True,
        False,
    )
    status = sweeps.status("runs/tiny")
    assert (status.state, status.trials, len(logged("started"))) == (
        "failed",
        {"finished": 1, "waiting": 2},
        2,
    )
    assert "No space left" in hazesweep("status", "runs/tiny").out
    assert scores(sweeps.run(path)) == scores(sweeps.run(path, "undisturbed"))
    assert sweeps.status("runs/tiny").state == "finished"


@pytest.mark.parametrize("loaders", [0, 1])
def test_shards_that_go_missing_stop_the_sweep(sweep_file, tiny_sources, hazesweep, monkeypatch, loaders):
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", "0")
    hazesweep("shard", tiny_sources["a"]["path"], "shards", "--val", 3, "--test", 2)
    path = sweep_file(f"space: {{lr: [0.001, 0.002, 0.003]}}\nresources: {{loader_workers: {loaders}}}")
    shard = next(Path("shards").glob("*train*.tar"))

    def take_away(activity, *_):
        if activity == "t002" and shard.exists():
            shard.rename("away")

    with pytest.raises(SweepStoppedError, match=rf"storage: \S*{shard.name} is missing"):
        sweeps.run(path, overrides=["sources.a=shards"], progress=take_away)
    assert len(logged("started")) == 2
    Path("away").rename(shard)
    assert {row.status for row in sweeps.run(path, overrides=["sources.a=shards"]).rows} == {"finished"}


def test_s3_credentials_that_stop_working_stop_the_sweep(
    sweep_file,
    tiny_sources,
    hazesweep,
    bucket,  # noqa: F811
    monkeypatch,
):
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", "0")
    hazesweep("shard", tiny_sources["a"]["path"], "shards", "--val", 1, "--test", 1)
    fsspec.filesystem("s3").put("shards", f"{bucket}/a", recursive=True)
    path, on_s3 = sweep_file("space: {lr: [0.001, 0.002, 0.003]}", steps=1), [f"sources.a={bucket}/a"]
    with monkeypatch.context() as patch:

        def revoke(activity, *_):
            if activity == "t002":  # From now on the server checks the key, which it does not know.
                patch.setattr(moto.settings, "INITIAL_NO_AUTH_ACTION_COUNT", 0)

        with pytest.raises(SweepStoppedError, match=r"cannot read s3://.* Check the credentials"):
            sweeps.run(path, overrides=on_s3, progress=revoke)
    assert len(logged("started")) == 2
    assert {row.status for row in sweeps.run(path, overrides=on_s3).rows} == {"finished"}


@pytest.mark.parametrize(
    ("error", "is_fault"),
    [
        (OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)), True),
        (OSError(errno.ESTALE, os.strerror(errno.ESTALE)), True),
        (StorageError("cannot read s3://b/manifest.json: The provided token has expired."), True),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), True),
        (PermissionError(errno.EACCES, "Permission denied", "/run/checkpoints/.1.pt.partial"), True),
        (FileNotFoundError(errno.ENOENT, "No such file or directory", "/running/prior.npy"), False),
        (RuntimeError("CUDA error: device-side assert triggered"), False),
        (torch.OutOfMemoryError("CUDA out of memory"), False),
    ],
)
def test_whose_fault_an_error_is(error, is_fault):
    runtime = RuntimeConfig(sources={}, metrics=[], checkpoints=Path("/run/checkpoints"))
    wrapped = InputError("the model raised an error")
    wrapped.__context__ = error
    assert [environment_fault(each, runtime) is not None for each in (error, wrapped)] == [is_fault] * 2


def test_one_error_in_three_trials_stops_the_sweep_and_each_launch_gets_further(
    sweep_file, hazesweep, crashing
):
    crashing(lambda job: job.stage.lr < 0.0065 and f"ValueError: cannot reshape {job.stage.lr} in {job.id}9")
    path = sweep_file(RATES)
    for failed in (3, 6):
        result = hazesweep("run", path)
        assert (result.status, "3 trials in a row" in result.err) == (1, True)
        assert sweeps.status("runs/tiny").trials == {"failed": failed, "waiting": 8 - failed}
    advice = result.err.split("`")[1].split()[1:]
    assert "cannot reshape" in hazesweep(*advice).out
    assert hazesweep("run", path).status == 1
    assert sweeps.status("runs/tiny").trials == {"failed": 6, "finished": 2}
    crashing(lambda job: None)
    assert (hazesweep("run", path).status, sweeps.status("runs/tiny").state) == (0, "finished")


def test_different_errors_do_not_stop_a_sweep_but_it_never_passes_as_complete(
    sweep_file, hazesweep, crashing
):
    crashing(
        lambda job: {1: "KeyError", 2: "KeyError", 3: "TypeError", 5: "KeyError"}.get(job.stage.lr * 1000)
    )
    result = hazesweep("run", sweep_file(RATES))
    status = sweeps.status("runs/tiny")
    assert (result.status, status.state, status.trials) == (1, "failed", {"failed": 4, "finished": 4})
    assert "unfinished: trials failed" in Path(sweeps.report("runs/tiny", pictures=False).path).read_text()


def test_crashes_that_only_end_in_a_row_beside_running_trials_do_not_stop_a_sweep(sweep_file, crashing):
    crashing(lambda job: None)
    sweeps.run(sweep_file(RATES))
    record, crash = read_record("runs/tiny"), Outcome(status="failed", message="KeyError")
    jobs, record.outcomes = list(record.started), {}
    for place, stops in [(0, False), (2, False), (4, False), (3, True)]:
        record.outcomes[jobs[place]] = crash
        assert (reason_to_stop(record, jobs[place], crash) is not None) == stops


def test_the_error_is_the_line_after_the_frames():
    message = 'Traceback:\n  File "a.py", line 1\n    f()\nRuntimeError: CUDA error\nCompile with DSA.'
    assert (error_line(message), error_line("one\ntwo")) == ("RuntimeError: CUDA error", "two")


@pytest.mark.parametrize(("seed", "seeds"), [(1, [0]), (1001, [0, 1, 1000])])
def test_a_row_claims_no_seed_that_failed(sweep_file, hazesweep, crashing, seed, seeds):
    crashing(lambda job: job.stage and (job.stage.lr, job.seed) == (0.009, seed) and "KeyError")
    path = sweep_file("space: {lr: [0.001, 0.009]}\nsearch: {seeds: 2, confirm: 2}")
    assert hazesweep("run", path).status == 1
    board = sweeps.leaderboard("runs/tiny")
    [row] = [row for row in board.rows if row.trial == "t002"]
    assert (row.seeds, row.message, row.test, board.decided) == (seeds, "KeyError", {}, False)
    assert sweeps.status("runs/tiny").state == "failed"
    crashing(lambda job: None)
    board = sweeps.run(path)
    assert (board.rows[0].seeds, board.decided) == ([0, 1, 1000, 1001], True)


def zero_some_bytes(path):
    content = bytearray(path.read_bytes())
    start = content.index(b"data/1") + 100
    content[start : start + 512] = bytes(512)
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [zero_some_bytes, Path.unlink])
def test_a_job_whose_own_checkpoint_is_lost_starts_again(sweep_file, monkeypatch, harm):
    path, after_step = sweep_file("resources: {checkpoint_seconds: 1e-9}"), Supervisor.after_step

    def interrupt(supervisor):
        after_step(supervisor)
        if supervisor.taken == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Supervisor, "after_step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            sweeps.run(path)
    harm(*Path("runs/tiny/checkpoints").glob("*.pt"))
    assert scores(sweeps.run(path)) == scores(sweeps.run(path, "undisturbed"))


@pytest.mark.parametrize(
    ("text", "trial", "harmed"),
    [
        # A first stage that a finished trial shares.
        ("rows: {x: {}, y: {'stages.1.lr': 0.01}}", {"stages": [{"steps": 2}, {"steps": 2}]}, 2),
        # A rung whose own parent has been deleted as no longer needed.
        ("space: {lr: [0.01]}\nsearch: {early_stopping: true}", {"steps": 8}, 2),
        # The final weights, before they are scored on the test split.
        ("space: {lr: [0.01, 0.001]}\nsearch: {confirm: 1}", {"steps": 2}, 4),
    ],
)
def test_a_parent_whose_checkpoint_is_lost_is_trained_again(sweep_file, monkeypatch, text, trial, harmed):
    path, run_job, jobs = sweep_file(text, **trial), training.run_job, []
    expected = scores(sweeps.run(path, "undisturbed"))

    def harm_the_parent(job, runtime, *rest):
        if len(jobs) == harmed:
            zero_some_bytes(runtime.checkpoint(job.parent))
        jobs.append(job)
        return run_job(job, runtime, *rest)

    monkeypatch.setattr(training, "run_job", harm_the_parent)
    assert scores(sweeps.run(path)) == expected
    assert [line["job"] for line in logged("lost")] == [jobs[harmed].parent]
    assert len(jobs) == len(logged("started", "undisturbed")) + 2
    assert sweeps.status("runs/tiny").state == "finished"


def test_a_trial_whose_every_checkpoint_is_gone_starts_from_its_first_stage(sweep_file, monkeypatch):
    text = "space: {lr: [0.01]}\nsearch: {early_stopping: true}"
    path, run_job, jobs = sweep_file(text, stages=[{"steps": 2}, {"steps": 8}]), training.run_job, []
    expected = scores(sweeps.run(path, "undisturbed"))

    def delete_all(job, runtime, *rest):
        jobs.append(job)
        assert len(jobs) < 12
        for checkpoint in runtime.checkpoints.glob("*.pt") if len(jobs) == 4 else ():
            checkpoint.unlink()
        return run_job(job, runtime, *rest)

    monkeypatch.setattr(training, "run_job", delete_all)
    assert scores(sweeps.run(path)) == expected
    assert [line["job"] for line in logged("lost")] == [jobs[2].id, jobs[0].id]


def test_a_disk_that_damages_every_checkpoint_stops_the_sweep(sweep_file, monkeypatch):
    monkeypatch.setattr(training, "save_checkpoint", lambda _, path: path.write_bytes(bytes(99)))
    with pytest.raises(SweepStoppedError, match="damaged or missing 3 times"):
        sweeps.run(sweep_file(stages=[{"steps": 1}, {"steps": 1}]))


def test_deleting_any_damaged_line_and_running_again_restores_the_sweep(sweep_file, crashing):
    path = sweep_file("space: {lr: [0.002, 0.001]}\nsearch: {confirm: 1, early_stopping: true}", steps=2)
    crashing(lambda job: job.stage and job.stage.lr == 0.001 and "KeyError")
    sweeps.run(path, "whole")
    crashing(lambda job: None)
    expected = scores(sweeps.run(path, "whole"))
    lines = Path("whole/log.jsonl").read_bytes().splitlines(keepends=True)
    for place in range(len(lines)):
        log = Path(shutil.copytree("whole", f"run{place}"), "log.jsonl")
        log.write_bytes(b"".join([*lines[:place], bytes(9) + lines[place][9:], *lines[place + 1 :]]))
        with pytest.raises(InputError, match=rf"log.jsonl:{place + 1} is damaged.* delete that line"):
            sweeps.status(log.parent)
        log.write_bytes(b"".join(lines[:place] + lines[place + 1 :]))
        assert (sweeps.status(log.parent).state != "finished", sweeps.leaderboard(log.parent).decided) == (
            True,
            False,
        )
        assert scores(sweeps.run(path, log.parent)) == expected, lines[place]
        assert sweeps.status(log.parent).state == "finished"


def test_an_entry_that_does_not_fit_on_the_disk_leaves_no_trace(sweep_file, crashing):
    crashing(lambda job: None)
    sweeps.run(sweep_file())
    log, limits = Path("runs/tiny/log.jsonl"), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = log.read_bytes()
    with writing(log.parent, read_record(log.parent).header) as writer:
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 9, limits[1]))
        try:
            with pytest.raises(OSError, match=r"log\.jsonl"):
                writer.append(entries.Stopped(cause="lost"))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (log.read_bytes(), writer.record.stop_cause) == (before, None)
        writer.append(entries.Stopped(cause="kept"))
    assert read_record(log.parent).stop_cause == "kept"


def test_following_the_advice_of_a_verdict_on_one_seed_decides_it(sweep_file, hazesweep, crashing):
    crashing(lambda job: None)
    path = sweep_file("space: {lr: [0.001, 0.009]}")
    advice = sweeps.run(path).verdict.partition("Add ")[2].rstrip(".").split()
    assert (hazesweep("run", path, *advice).status, sweeps.leaderboard("runs/tiny").decided) == (0, True)
