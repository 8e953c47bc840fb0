"""Whole sweeps through the installed command, on a real local Ray."""

import contextlib
import ipaddress
import json
import os
import signal
import socketserver
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import psutil
import pytest

import sweeps
from sweeps.record.record import read_record

pytestmark = pytest.mark.usefixtures("isolated_network")


def start(*arguments, **options):
    command = [sys.executable, "-m", "sweeps", *map(str, arguments), "--format", "json"]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return json.loads(out)


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def alive(processes):
    survivors = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            survivors += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return survivors


@pytest.fixture
def proxy():
    """Records the first line of every request, and forwards nothing."""

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.requests.append(self.rfile.readline().decode(errors="replace"))
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urllib.request.urlopen(f"{server.url}/alive")
        assert server.requests.pop().startswith("GET /alive")
        yield server
        server.shutdown()


def test_a_sweep_calls_nobody_listens_only_on_loopback_and_leaves_nothing(sweep_file, proxy, tmp_path):
    # Whatever protects the test run itself is taken away, so that only the product's own care is left.
    (home := tmp_path / "home").mkdir()
    bare = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("RAY_", "WANDB_", "AWS_", "HF_", "NO_PROXY"))
    }
    bare |= {"HOME": str(home)} | {
        name: proxy.url for scheme in ("http_proxy", "https_proxy") for name in (scheme, scheme.upper())
    }
    process = start(
        "run",
        sweep_file("space: {mixture: [5:1:0, 1:1:1], lr: [0.003, 1e30]}\nwandb: {}", optimizer="sgd"),
        env=bare,
    )
    family, addresses = set(), set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                family.add(member)
                addresses |= {
                    each.laddr.ip
                    for each in member.net_connections("inet")
                    if each.status in ("LISTEN", "NONE") and each.laddr
                }
        time.sleep(0.2)
    rows = finish(process)
    assert [row["status"] for row in rows] == ["finished", "finished", "diverged", "diverged"]
    assert {"a": 25, "b": 5, "c": 0} in [row["delivered"] for row in rows[:2]]
    assert proxy.requests == []
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), (
        addresses
    )
    assert len(list(Path("runs/tiny/wandb").glob("offline-run-*"))) == 4 + 1  # The summary.
    assert not {".ray", "ray_results"} & {path.name for path in home.iterdir()}
    wait_for(lambda: not alive(family))


def test_a_killed_worker_and_then_a_killed_driver_change_no_score(sweep_file):
    resources = "resources: {concurrent_trials: 1, cpus_per_trial: 1, checkpoint_seconds: 0.2}"
    path = sweep_file(f"space: {{mixture: [a, b, c]}}\n{resources}", steps=600)

    def has_checkpoint(number):
        return Path("runs/tiny/log.jsonl").exists() and any(
            read_record("runs/tiny").checkpoint(trial).exists()
            for trial in read_record("runs/tiny").trials[number].values()
        )

    process = start("run", path)
    wait_for(lambda: has_checkpoint(1))
    # Only the worker has mapped the decoded images.
    [worker] = [
        child
        for child in process.children(recursive=True)
        if any(".pixels" in m.path for m in child.memory_maps())
    ]
    worker.kill()
    wait_for(lambda: has_checkpoint(3))
    family = process.children(recursive=True)
    agents = [member for member in family if "Agent" in "".join(member.cmdline()[:1])]
    process.send_signal(signal.SIGKILL)
    # Ray's two agents would wait two minutes to report the death to a head that has gone too.
    for agent in agents:
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()
    process.communicate()
    wait_for(lambda: not alive(family))
    status = sweeps.status("runs/tiny")
    assert (status.state, status.trials) == ("interrupted", {"finished": 2, "waiting": 1})

    scores = {row["params"]["mixture"]: row["score"] for row in finish(start("run", path))}
    assert scores == {name: sweeps.train(path, name, [f"mixture={name}"]).rows[0].score for name in "abc"}
    assert Path("runs/tiny/log.jsonl").read_text().count('"status":"finished"') == 3
