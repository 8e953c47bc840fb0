import multiprocessing
import os
import signal
import socket
import stat
import tempfile
from pathlib import Path

import pytest

from cluster.ray.privacy import private_folder


@pytest.fixture
def parent():
    """pytest's own folders have too long a path for Ray's sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def killed_run(parent):
    def run():
        with private_folder(str(parent)) as folder:
            Path(folder, "raylet.out").write_text("log")
            os.kill(os.getpid(), signal.SIGKILL)

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    process.join()
    [log] = parent.glob("*/*/raylet.out")
    return log


def test_the_folder_stays_private_when_ray_opens_it_up(parent):
    with private_folder(str(parent)) as folder:
        Path(folder).chmod(0o777)
        [outer] = parent.iterdir()
        assert Path(folder).parent == outer
        assert stat.S_IMODE(outer.stat().st_mode) == 0o700
    assert not list(parent.iterdir())


def test_the_next_run_removes_a_killed_runs_folder_and_nothing_else(parent):
    (parent / "hznotes").mkdir()
    with private_folder(str(parent)) as running:
        log = killed_run(parent)
        with private_folder(str(parent)):
            assert not log.parents[1].exists()
        assert Path(running).is_dir()
    assert [path.name for path in parent.iterdir()] == ["hznotes"]


def test_another_hosts_folder_on_shared_scratch_is_kept(parent, monkeypatch):
    log = killed_run(parent)
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    with private_folder(str(parent)):
        assert log.exists()
