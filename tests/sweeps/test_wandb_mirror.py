import base64
import hashlib
import json
import os
import select
import socket
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image
from wandb.proto import wandb_internal_pb2

import sweeps
from sweeps.record.record import read_record
from sweeps.scheduling.job_queue import JobQueue
from sweeps.tracking import mirroring

pytestmark = pytest.mark.usefixtures("inline")
BLOCK = 32768


def stored_records(path):
    """W&B's file is a LevelDB log of protobuf records."""
    data, position, pending = path.read_bytes(), 7, b""
    while position < len(data):
        if BLOCK - position % BLOCK < 7:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield wandb_internal_pb2.Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(folder="runs/tiny"):
    """By name, of which no two may be the same."""
    runs = {}
    for path in Path(folder).glob("wandb/offline-run-*/*.wandb"):
        records = list(stored_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        assert run.display_name not in runs
        history = [values(record.history.item) for record in records if record.HasField("history")]
        runs[run.display_name] = SimpleNamespace(
            id=run.run_id,
            place=(run.project, run.run_group),
            config=values(run.config.update),
            curve=[point for point in history if "a/psnr" in point],
            media=[path.parent / "files" / v for p in history for k, v in p.items() if k.endswith(".path")],
            summary={
                key: value for record in records for key, value in values(record.summary.update).items()
            },
            artifacts={each.artifact.type: each.artifact for each in records if each.HasField("artifact")},
            axes={record.metric.step_metric for record in records if record.HasField("metric")},
        )
    return runs


def test_each_trial_is_one_run_and_the_summary_has_the_leaderboard_and_the_winner(sweep_file):
    wandb = "wandb: {project: haze, mode: offline, upload_winner: true, upload_images: true}"
    text = f"space: {{lr: [0.003, 1e30]}}\nvalidate_every: 2\n{wandb}"
    good, _ = sweeps.run(sweep_file(text, optimizer="sgd", mixture="5:1:0")).rows
    runs = offline_runs()
    assert [run.place for run in runs.values()] == [("haze", "tiny")] * 3
    trial, summary = runs["t001 seed 0"], runs["summary"]
    assert (trial.config["params"], "step" in trial.axes) == ({"lr": 0.003}, True)
    assert [point["step"] for point in trial.curve] == [2, 4, 5]
    assert trial.curve[-1]["b/psnr"] == pytest.approx(good.metrics["b"]["psnr"])
    assert trial.summary.items() >= {"score": good.score, "delivered/a": 25, "delivered/b": 5}.items()
    # A row of hazy, output and clear for each of three sources.
    picture = np.asarray(Image.open(trial.media[0]), float)
    assert picture.shape == (3 * 40, 3 * 48, 3)
    assert picture[:, :48].mean() > picture[:, 96:].mean() + 20
    assert runs["t002 seed 0"].summary["status"] == "diverged"

    table = json.loads(summary.media[0].read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [(row["trial"], row["score"]) for row in rows] == [("t001", good.score), ("t002", None)]
    [entry] = summary.artifacts["model"].manifest.contents
    assert entry.digest == base64.b64encode(hashlib.md5(Path(good.checkpoint).read_bytes()).digest()).decode()


def test_a_trial_that_is_stopped_and_continued_stays_one_run_with_each_point_once(sweep_file, monkeypatch):
    monkeypatch.setattr(mirroring, "SHORT_FLUSH_SECONDS", 120)
    path = sweep_file("space: {lr: [0.003, 0.001]}\nvalidate_every: 2\nwandb: {mode: offline}", steps=7)
    hear = JobQueue.on_update

    def interrupt(queue, job, news):
        hear(queue, job, news)
        if read_record("runs/tiny").outcomes and json.loads(news).get("step") == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(JobQueue, "on_update", interrupt)
        with pytest.raises(KeyboardInterrupt):
            sweeps.run(path)
    before = offline_runs()
    assert [point["step"] for point in before["t002 seed 0"].curve] == [2, 4]
    sweeps.run(path)
    after = offline_runs()
    assert [point["step"] for point in after["t002 seed 0"].curve] == [2, 4, 6, 7]
    assert after["t002 seed 0"].id == before["t002 seed 0"].id
    assert after["t001 seed 0"] == before["t001 seed 0"]
    assert "model" not in after["summary"].artifacts
    assert not list(Path("runs/tiny/wandb").rglob("*.jpg"))


def test_sync_rebuilds_the_runs_from_a_moved_folder_and_can_be_repeated(sweep_file):
    sweeps.run(sweep_file("space: {lr: [0.003, 0.001]}\nvalidate_every: 2"))
    assert not Path("runs/tiny/wandb").exists()
    Path("runs/tiny").rename("pulled")
    found = []
    for _ in range(2):
        done = sync("pulled", "--project", "later", "--upload-images", "--format=json", WANDB_MODE="offline")
        assert json.loads(done.stdout) == {"project": "later", "group": "tiny", "mode": "offline", "runs": 3}
        runs = offline_runs("pulled")
        found.append({name: (run.id, len(run.curve), len(run.media)) for name, run in runs.items()})
    assert found[0] == found[1]
    assert found[0]["t002 seed 0"][1:] == (3, 1)


def sync(*arguments, **variables):
    """In a process of its own, since W&B keeps its first settings."""
    command = [sys.executable, "-m", "sweeps", "sync", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.fixture
def own_port(isolated_network, monkeypatch, tmp_path):
    """W&B's server is a loopback port of this test's, and there is no login."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "settings"))
        for name in ("WANDB_API_KEY", "WANDB_MODE"):
            monkeypatch.delenv(name, raising=False)
        yield server


def test_without_a_key_the_runs_are_kept_offline(sweep_file, own_port, caplog):
    assert sweeps.run(sweep_file("wandb: {}")).rows[0].status == "finished"
    assert "not logged in" in caplog.text
    assert len(offline_runs()) == 2


@pytest.mark.parametrize("server", ["closed", "silent"])
def test_a_dead_server_fails_no_trial_and_the_key_reaches_no_file(
    sweep_file, own_port, monkeypatch, caplog, server
):
    monkeypatch.setenv("WANDB_API_KEY", key := "0123abcd" * 5)
    monkeypatch.setattr(mirroring, "FLUSH_SECONDS", 1)
    hear, before = JobQueue.on_update, set(psutil.Process().children(recursive=True))

    def once_wandb_waits(*arguments):
        assert select.select([own_port], [], [], 240)[0]
        hear(*arguments)

    if server == "silent":
        own_port.listen()
        monkeypatch.setattr(JobQueue, "on_update", once_wandb_waits)
    assert sweeps.run(sweep_file("wandb: {}\nvalidate_every: 2")).rows[0].status == "finished"
    assert "hazesweep sync" in caplog.text
    assert set(psutil.Process().children(recursive=True)) <= before
    if server == "closed":
        refused = sync("runs/tiny", WANDB_INIT_TIMEOUT="2")
        assert (refused.returncode, "Traceback" in refused.stderr) == (2, False), refused.stderr
    files = [path for path in Path("runs/tiny").rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]
    assert key not in caplog.text
