"""The run folder's lock, when a network file system keeps it for a machine that has died."""

import json
import socket
import threading

import pytest
from filelock import FileLock

from data_shards.errors import InputError
from sweeps.record import writer
from sweeps.record.writer import locked


@pytest.fixture
def hold(tmp_path):
    """Locks the folder as a driver on the given host does."""
    lock = FileLock(tmp_path / ".lock", thread_local=False)

    def hold(host):
        (tmp_path / ".driver.json").write_text(json.dumps({"host": host, "process": 1}))
        (tmp_path / "log.jsonl").touch()
        return lock.acquire().lock

    yield hold
    lock.release()


def test_a_silent_hosts_lock_is_waited_for(hold, tmp_path, monkeypatch):
    lock = hold("dead-node")
    monkeypatch.setattr(writer.logger, "warning", lambda *_: threading.Timer(0.1, lock.release).start())
    with locked(tmp_path):
        assert not lock.is_locked


def test_a_lock_that_is_never_released_is_not_broken_and_the_remedy_works(hold, tmp_path, monkeypatch):
    hold("dead-node")
    monkeypatch.setattr(writer, "LOST_HOST_SECONDS", 0)
    with pytest.raises(InputError, match=f"by dead-node.* delete {tmp_path}/.lock and"), locked(tmp_path):
        pass
    (tmp_path / ".lock").unlink()
    with locked(tmp_path):
        pass


@pytest.mark.parametrize("host", ["busy-node", socket.gethostname()], ids=["writing", "here"])
def test_a_driver_that_is_alive_is_not_waited_for(hold, tmp_path, monkeypatch, host):
    hold(host)
    waits = []
    monkeypatch.setattr(
        writer.logger, "warning", lambda *_: waits.append((tmp_path / ".steps.json").write_text("{}"))
    )
    with pytest.raises(InputError, match="another hazesweep is running"), locked(tmp_path):
        pass
    assert len(waits) == (host == "busy-node")
