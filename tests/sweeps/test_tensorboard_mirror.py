"""TensorBoard's files, read back with TensorBoard's own readers."""

import io
import json
import re
import shutil
import sys
import tarfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

import sweeps
from lightning_modules.jobs.schema import CurvePoint, Update
from sweeps.record.curves import append_points
from sweeps.record.entries import Started, Validated
from sweeps.record.record import read_record
from sweeps.record.writer import locked, writing
from sweeps.scheduling.job_queue import JobQueue
from sweeps.tracking import follower, mirroring
from sweeps.tracking.tensorboard_runs import TensorBoardRuns
from tests.sweeps.simulated_runs import SimulatedRun

pytestmark = pytest.mark.usefixtures("inline")


def loaded(run):
    """Each TensorBoard run by name, with every point that its files hold, even a repeated one."""
    folders = sorted(Path(run, "tensorboard").glob("*/"))
    return {each.name: EventAccumulator(str(each), purge_orphaned_data=False).Reload() for each in folders}


def curve(events, tag):
    return [(each.step, each.value) for each in events.Scalars(tag)]


def text(events, tag):
    return events.Tensors(tag)[0].tensor_proto.string_val[0].decode()


def contents(run):
    return {path.parent.name: path.read_bytes() for path in Path(run).glob("tensorboard/*/events*")}


def points(*steps, **values):
    return [CurvePoint(step=step, values=values or {"loss": 1 / step}) for step in steps]


@pytest.fixture
def running(tmp_path):
    """A run whose one trial has started, and the entry that would end it."""
    run = SimulatedRun(tmp_path / "run").add("t001", 15)
    run.ended = run.entries.pop()
    run.job = run.ended.job
    run.entries.append(Started(job=run.job, time=0))
    run.write(complete=False)
    return run


def test_each_trial_is_a_run_named_by_its_settings_with_its_curves_and_samples(sweep_file):
    rows = sweeps.run(sweep_file("space: {lr: [0.003], mixture: [5:1:0, 1:1:1]}\nvalidate_every: 2")).rows
    runs, record = loaded("runs/tiny"), read_record("runs/tiny")
    assert list(runs) == ["t001,lr=0.003,mixture=5-1-0,seed=0", "t002,lr=0.003,mixture=1-1-1,seed=0"]
    for events, row in zip(runs.values(), sorted(rows, key=lambda row: row.number), strict=True):
        [job] = record.trials[row.number][0].jobs
        stored = [json.loads(line) for line in Path(f"runs/tiny/curves/{job}.jsonl").read_text().splitlines()]
        for name in ("loss", "loss/l1", "lr", "grad_norm", "steps_per_second"):
            expected = [
                (each["step"], pytest.approx(each["values"][name]))
                for each in stored
                if name in each["values"]
            ]
            assert curve(events, name) == expected != []
        assert [each.wall_time for each in events.Scalars("loss")] == [each["time"] for each in stored]
        assert [step for step, _ in curve(events, "b/psnr")] == [2, 4, 5]
        assert curve(events, "b/psnr")[-1][1] == pytest.approx(row.metrics["b"]["psnr"])
        assert json.loads(text(events, "result"))["score"] == row.score
        [image] = events.Images("samples")
        # A row of hazy, output and clear for each of three sources.
        picture = np.asarray(Image.open(io.BytesIO(image.encoded_image_string)))
        assert (image.step, image.height, image.width, 3) == (5, *picture.shape) == (5, 3 * 40, 3 * 48, 3)

    written = contents("runs/tiny")
    Path("runs/tiny").rename("moved")
    shutil.rmtree("moved/tensorboard")
    assert sweeps.sync_tensorboard("moved").runs == 2
    assert contents("moved") == written


def test_train_writes_its_curves_while_it_runs(sweep_file, monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 0.02)
    hear, seen = JobQueue.on_update, []

    def wait_for_tensorboard(queue, job, news):
        hear(queue, job, news)
        deadline = time.monotonic() + 120
        while json.loads(news).get("means") and not seen and time.monotonic() < deadline:
            runs = loaded("runs/tiny").values()
            seen.extend(curve(each, "a/psnr") for each in runs if "a/psnr" in each.Tags()["scalars"])

    monkeypatch.setattr(JobQueue, "on_update", wait_for_tensorboard)
    sweeps.train(sweep_file("validate_every: 2"))
    assert [step for step, _ in seen[0]] == [2]
    assert len(contents("runs/tiny")) == len(list(Path("runs/tiny").glob("tensorboard/*/*"))) == 1


def test_a_file_that_was_cut_anywhere_is_completed(running):
    append_points(running.folder, running.job, points(1, 2, 3))
    sweeps.sync_tensorboard(running.folder)
    [path] = running.folder.glob("tensorboard/*/*")
    whole = path.read_bytes()
    for length in np.random.default_rng(0).integers(0, len(whole), 20):
        path.write_bytes(whole[:length])
        sweeps.sync_tensorboard(running.folder)
        assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], whole)


def test_steps_that_a_resume_repeats_replace_the_old_ones_also_in_a_tensorboard_that_is_open(running):
    append_points(running.folder, running.job, points(1, 2, 3, loss=4))
    sweeps.sync_tensorboard(running.folder)
    watching = EventAccumulator(str(running.folder / "tensorboard/t001,seed=0")).Reload()
    append_points(running.folder, running.job, points(2, 3, 4, loss=2))
    sweeps.sync_tensorboard(running.folder)
    for events in (watching.Reload(), loaded(running.folder)["t001,seed=0"]):
        assert curve(events, "loss") == [(1, 4), (2, 2), (3, 2), (4, 2)]


def test_a_validation_that_arrives_while_the_curves_are_read_is_not_skipped(running, monkeypatch):
    snapshot, written = follower.trial_snapshot, []

    def overtaken(record, trial):
        if not record.curves[running.job]:
            with writing(running.folder, running.header) as writer:
                writer.append(Validated(job=running.job, update=Update(step=2, means={"a": {"psnr": 11}})))
            append_points(running.folder, running.job, points(2, 3))
        return snapshot(record, trial)

    monkeypatch.setattr(follower, "trial_snapshot", overtaken)
    monkeypatch.setattr(TensorBoardRuns, "write", lambda _, each: written.append(each.history))
    sweeps.sync_tensorboard(running.folder)
    assert written == [[{"step": 2, "loss": 1 / 2, "a/psnr": 11}, {"step": 3, "loss": 1 / 3}]]


def test_a_name_that_a_users_module_logs_replaces_none_of_ours(running):
    names = ["step", "score", "samples", "a/psnr", "_step", "my loss\n"]
    append_points(running.folder, running.job, points(60, **dict.fromkeys(names, 1e300)))
    with writing(running.folder, running.header) as writer:
        writer.append(running.ended)
    sweeps.sync_tensorboard(running.folder)
    events = loaded(running.folder)["t001,seed=0"]
    assert curve(events, "a/psnr") == [(60, pytest.approx(15))]
    assert {f"logged/{name}" for name in names[:-1]} | {"my loss\\n"} <= set(events.Tags()["scalars"])


def test_users_text_makes_safe_and_distinct_folders_and_stays_text(tmp_path):
    texts = ["../../up", "..", "/", "a/b", "a\\b", "a_b", "t001", "$(x);`y`*?", "a\nb\0", "霧" * 300, "-rf"]
    texts += ["![x](http://localhost/x.png)\n\n<script>x</script>"]
    run = SimulatedRun(tmp_path / "run")
    for each in texts:
        run.add(each, 15, params={f"{each}{index}": each for index in range(9)})
    sweeps.sync_tensorboard(run.write())
    runs = loaded(run.folder)
    assert len(runs) == len(list(tmp_path.rglob("events*"))) == len(texts)
    for (name, events), each in zip(runs.items(), texts, strict=True):
        assert re.fullmatch(r"\d[\w.,=+-]*,seed=0", name)
        assert len(name.encode()) <= 200
        assert json.loads(text(events, "settings"))["trial"] == each
        assert set(re.findall(r"<(\w+)", markdown_to_safe_html(text(events, "settings")))) == {"pre", "code"}


def test_a_trial_that_is_renamed_is_still_one_run(tmp_path):
    run = SimulatedRun(tmp_path / "run").add("before", 15)
    sweeps.sync_tensorboard(run.write())
    with writing(run.folder, run.header) as writer:
        writer.append(run.entries[0].model_copy(update={"label": "after"}))
    sweeps.sync_tensorboard(run.folder)
    assert list(loaded(run.folder)) == ["001_after,seed=0"]


def test_a_run_of_format_1_gets_its_validations_and_losses(tmp_path, hazesweep):
    with tarfile.open(Path(__file__).parents[1] / "format_1/written_by_95eb03f.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "finished/grid"
    done = hazesweep("sync", folder, "--to", "tensorboard")
    assert (done.status, f"tensorboard --logdir {folder}/tensorboard" in done.out) == (0, True)
    log = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]
    outcomes = {each["job"]: each["outcome"] for each in log if each["entry"] == "ended"}
    trials = [each for each in log if each["entry"] == "queued" and each["role"] != "test"]
    runs = loaded(folder)
    assert len(runs) == len(trials) > 1
    for trial in trials:
        [name] = [each for each in runs if re.match(rf"t{trial['number']:03},.*seed={trial['seed']}$", each)]
        last = outcomes[trial["jobs"][-1]]
        assert curve(runs[name], "loss")[-1] == (last["step"], pytest.approx(last["loss"]))
        for source, scores in last["scores"].items():
            assert curve(runs[name], f"{source}/psnr")[-1][1] == pytest.approx(fmean(scores["psnr"]))


@pytest.mark.parametrize("fault", ["missing", "failing", "hanging"])
def test_a_broken_tensorboard_harms_no_trial(sweep_file, monkeypatch, caplog, fault):
    def write(*_):
        if fault == "failing":
            raise OSError("the disk is full")
        time.sleep(3)

    with monkeypatch.context() as patch:
        if fault == "missing":
            patch.delitem(sys.modules, "sweeps.tracking.tensorboard_runs")
            for name in [name for name in sys.modules if name.partition(".")[0] == "tensorboard"]:
                patch.setitem(sys.modules, name, None)
        patch.setattr(TensorBoardRuns, "write", write)
        patch.setattr(mirroring, "FLUSH_SECONDS", 0.1 if fault == "hanging" else 120)
        assert sweeps.train(sweep_file()).rows[0].status == "finished"
    assert ("did not load" if fault == "missing" else "sync runs/tiny --to tensorboard") in caplog.text


def test_sync_leaves_a_running_sweeps_files_alone_and_refuses_options_for_wandb(running, hazesweep):
    with locked(running.folder):
        done = hazesweep("sync", running.folder, "--to", "tensorboard")
    assert (done.status, "a sweep is running" in done.err) == (2, True)
    assert hazesweep("sync", running.folder, "--to", "tensorboard", "--project", "haze").status == 2
    assert not (running.folder / "tensorboard").exists()
