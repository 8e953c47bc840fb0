"""`logs` and `status` on trials that run the user's own code."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sweeps
from cluster.common.errors import ClusterError
from cluster.common.submitted_job import QueueState
from cluster.kubernetes.kubernetes_client import Kubernetes
from data_shards.errors import InputError
from lightning_modules.jobs.schema import Update
from sweeps.record.entries import Completed
from sweeps.record.output_files import OutputWriter
from sweeps.record.record import Record
from sweeps.scheduling.failures import error_line, outcome_of_lost_worker
from sweeps.submission.receipt import Receipt
from tests.sweeps.simulated_runs import SimulatedRun

NETWORK = """
import ctypes, logging, os, pathlib, time
import torch

class Net(torch.nn.Module):
    def __init__(self, fate: str = "finishes"):
        super().__init__()
        self.conv, self.fate, self.steps = torch.nn.Conv2d(3, 3, 1), fate, 0

    def forward(self, hazy):
        self.steps += self.training
        if self.training and self.steps == 4:  # The checks before the launch take fewer steps.
            rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
            print(self.fate, "on rank", rank, "with", os.environ["MY_TOKEN"])
            logging.getLogger("mine").warning("logged")
            os.write(1, b"native\\n")
            if self.fate == "raises":
                raise ValueError("bad " + os.environ["MY_TOKEN"])
            if self.fate == "dies" and rank and not pathlib.Path(os.environ["DIED"]).exists():
                pathlib.Path(os.environ["DIED"]).touch()
                ctypes.string_at(0)
        if self.fate == "waits" and self.steps > 4 and not pathlib.Path("go").exists():
            time.sleep(0.1)
        return self.conv(hazy)

def noisy(hazy, clear):
    if torch.utils.data.get_worker_info():
        print("in a loader worker")
    return hazy, clear
"""
TOKEN = "open-sesame"


@pytest.fixture
def own(sweep_file, tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(NETWORK)
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    monkeypatch.setenv("DIED", str(tmp_path / "died"))
    return lambda text="", **trial: sweep_file(text, **{"model": "net.py:Net", **trial})


def printed(logs, rank=0):
    return [line.text for line in logs.lines if line.rank == rank]


def test_each_trial_has_its_own_output_and_traceback_and_no_file_has_the_token(own, inline, hazesweep):
    ran = hazesweep("run", own("space: {model.fate: [raises, finishes]}"), "--out", "run")
    assert f"finishes on rank 0 with {TOKEN}" in ran.err
    assert "To see why: hazesweep logs run t001" in ran.err
    assert printed(sweeps.logs("run", "t002"))[-1] == "native"
    shown = hazesweep("logs", "run", "t001").out
    assert "raises on rank 0 with [redacted]" in shown
    assert "finishes" not in shown
    for once in ["in run_job", "raise ValueError", "ValueError: bad [redacted]", "Ended: failed at step 3."]:
        assert shown.count(once) == 1, shown
    assert not [
        path for path in Path("run").rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]
    whole = json.loads(hazesweep("logs", "run", "t001", "--format", "json").out)
    followed = hazesweep("logs", "run", "t001", "--format", "json", "--follow").out
    assert (whole["status"], whole["lines"]) == ("failed", list(map(json.loads, followed.splitlines())))


def test_a_run_from_before_output_was_kept_shows_its_messages(tmp_path):
    run = SimulatedRun(tmp_path / "run").add("first", 20, seeds=(0, 1)).add("second", None).write()
    assert printed(sweeps.logs(run, "t002"), None) == ["Ended: diverged at step 0.", "the loss is not finite"]
    assert [line.seed for line in sweeps.logs(run, "first").lines] == [0, 1]
    assert [line.seed for line in sweeps.logs(run, "first", seed=1).lines] == [1]
    for arguments, said in [
        ((run, "t003"), "no trial called t003. Give a label from its leaderboard: first, second."),
        ((run, "first", 5), "Its seeds are 0, 1."),
        ((tmp_path, "t001", None, print), "holds no run.json"),
    ]:
        with pytest.raises(InputError, match=said):
            sweeps.logs(*arguments)


def test_a_training_run_is_followed_and_its_status_shown_while_it_prints_to_its_terminal(own, hazesweep):
    text = "validate_every: 1000\nresources: {loader_workers: 1}"
    stages = [{"steps": 2, "augment": {"net.py:noisy": {"p": 1}}}, {"steps": 999}]
    path = own(text, model={"name": "net.py:Net", "fate": "waits"}, stages=stages, batch=1)
    command = [sys.executable, "-m", "sweeps", "train", path, "--out", "run", "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as training:
        try:
            while not (
                Path("run/logs").exists() and any(t.steps_per_second for t in sweeps.status("run").running)
            ):
                assert training.poll() is None, training.stderr.read()
                time.sleep(0.2)
            [running], shown, followed = sweeps.status("run").running, hazesweep("status", "run").out, []
            with ThreadPoolExecutor() as pool:
                following = pool.submit(sweeps.logs, "run", "train", follow=followed.append)
                while "native" not in [line.text for line in followed]:
                    assert not following.done()
                    time.sleep(0.1)
                Path("go").touch()
        finally:
            Path("go").touch()
        out, err = training.communicate()
    assert 0 < running.steps_per_second <= 12, "each step sleeps for 0.1 s"
    assert 0 < running.loss < 2
    assert (running.validated_step, list(running.metrics)) == (2, ["a", "b", "c"])
    assert "steps/s" in shown
    assert f"psnr at step 2: a {running.metrics['a']['psnr']:.4g}, b " in shown
    assert json.loads(out)[0]["status"] == "finished"
    lines = ["in a loader worker"] * 2 + ["waits on rank 0 with [redacted]", "logged", "native"]
    assert followed == following.result().lines == sweeps.logs("run", "train").lines
    assert printed(following.result()) == lines
    assert [err.count(line.replace("[redacted]", TOKEN)) for line in lines] == [2, 2, 1, 1, 1]
    assert not Path("run/.live.json").exists()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two ranks need two cores")
def test_every_rank_is_heard_on_ray_even_one_that_dies(own, isolated_network):
    path = own(
        "resources: {gpus_per_trial: 0, workers_per_trial: 2}", model={"name": "net.py:Net", "fate": "dies"}
    )
    subprocess.run([sys.executable, "-m", "sweeps", "run", path, "--out", "run"], check=True)
    logs = sweeps.logs("run", "t001")
    attempt = ["dies on rank 1 with [redacted]", "logged", "native"]
    assert [line for line in printed(logs, 1) if line in attempt] == attempt * 2
    assert "Segmentation fault" in str(logs)
    assert any("net.py" in line and "in forward" in line for line in printed(logs, 1))
    assert printed(logs)[-3:] == ["dies on rank 0 with [redacted]", "logged", "native"]
    assert [line[:13] for line in printed(logs, None) if line.startswith("Ended")] == [
        "Ended: paused",
        "Ended: finish",
    ]


def test_on_kubernetes_the_head_is_followed_and_then_the_claim_is_read(tmp_path, hazesweep, monkeypatch):
    """The pods' commands run here, on a folder that stands for the claim."""
    claim = SimulatedRun(tmp_path / "claim").add("row", 20)
    ended = claim.entries.pop()
    claim.write(complete=False)
    output, asked = OutputWriter(claim.folder / "logs" / ended.job, 0), []
    phases = iter(["running", "running", "queued", "running", "ended", "ended", "ended"])

    def on_head(self, name, command):
        asked.append("head")
        if len(asked) == 3:
            raise ClusterError("the pod has gone")
        output.append(len(asked), [f"line {len(asked)}"])
        return hazesweep(*command[1:]).out

    def on_claim(self, command, into):
        asked.append("claim")
        output.append(9, ["last"])
        into.write(hazesweep(*command[1:]).out.encode())

    monkeypatch.setattr(Kubernetes, "state", lambda *_: QueueState(job="j", phase=next(phases), detail=""))
    monkeypatch.setattr(Kubernetes, "run_on_head", on_head)
    monkeypatch.setattr(Kubernetes, "read_storage", on_claim)
    monkeypatch.setattr("sweeps.commands.logs.CLUSTER_POLL_SECONDS", 0)
    profile = {"kind": "kubernetes", "nodes": 1, "gpus_per_node": 0, "image": "i", "volume_claim": "c"}
    (here := tmp_path / "here" / ".cluster").mkdir(parents=True)
    Receipt(sweep="s", name="j", job="j", out=str(claim.folder), profile=profile).save(here.parent)
    followed = []
    sweeps.logs(here.parent, "row", follow=followed.append)
    assert [line.text for line in followed] == ["line 1", "line 2", "line 4", "last"]
    with pytest.raises(InputError, match="no trial called other"):
        sweeps.logs(here.parent, "other")

    with (claim.folder / "log.jsonl").open("a") as log:
        print(ended.model_dump_json(), Completed(time=9).model_dump_json(), sep="\n", file=log)
    shutil.copytree(claim.folder, here.parent, dirs_exist_ok=True)
    assert "line 4" in str(sweeps.logs(here.parent, "row"))
    assert asked == ["head"] * 4 + ["claim"] * 2, "a finished copy needs no pod"


def test_a_worker_that_raises_is_not_said_to_lack_memory():
    reason = 'Traceback (most recent call last):\n  File "a.py", line 1\n    import b\nImportError: no b'
    outcome = outcome_of_lost_worker(Record(Path(), None), "job", Update(step=0), reason, None, False)
    assert (outcome.message, error_line(outcome.message)) == (reason, "ImportError: no b")
