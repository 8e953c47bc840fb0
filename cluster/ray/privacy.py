"""What keeps any Ray that we start to itself: a token, a folder of its own, and no calls out."""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from unittest import mock

# Ray adds about 65 characters to reach its sockets, whose paths may have 103 on macOS and 107 on Linux.
LONGEST_SCRATCH_PARENT = 25
PREFIX = "hz"
OWNER_FILE = "hazesweep-owner.lock"
# Only small messages pass through the object store. Left alone, Ray reserves 30% of the memory.
OBJECT_STORE_BYTES = 128 * 2**20


def private_variables(token: str, one_machine: bool) -> dict[str, str]:
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        # Despite its name, this keeps Ray on loopback on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if one_machine else "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        # At Ray's 15, a trial gets a thirtieth of a core that anything else wants too.
        "RAY_worker_niceness": "0",
    }


@contextmanager
def private_folder(parent: str = "") -> Iterator[str]:
    """Yield a folder for Ray's sockets and logs that only this user can enter, and remove it afterwards.

    It is in `parent` or TMPDIR, unless that is too long a path. What killed runs left there is removed.
    """
    parent = parent or tempfile.gettempdir()
    if len(parent.encode()) > LONGEST_SCRATCH_PARENT:
        parent = "/tmp"
    Path(parent).mkdir(parents=True, exist_ok=True)
    _remove_abandoned(Path(parent))
    with (
        tempfile.TemporaryDirectory("", PREFIX, parent, ignore_cleanup_errors=True) as outer,
        Path(outer, OWNER_FILE).open("wb", buffering=0) as owner,
    ):
        # Locked before it names this host, so that a folder that is still being set up never looks abandoned.
        with suppress(OSError):
            fcntl.flock(owner, fcntl.LOCK_EX)
            owner.write(socket.gethostname().encode())
        # Ray makes the folder that it is given writable by everyone, so it gets one inside the private one.
        (inner := Path(outer, "r")).mkdir()
        yield str(inner)


def _remove_abandoned(parent: Path) -> None:
    """The system drops a killed run's lock. Another host's may not show here, so its folder stays."""
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            if folder.is_symlink() or folder.stat().st_uid != os.getuid():
                continue
            with (folder / OWNER_FILE).open("r+b") as owner:
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if owner.read() == socket.gethostname().encode():
                    shutil.rmtree(folder)


def no_probes() -> AbstractContextManager[object]:
    """With the dashboard and usage reports both off, Ray still starts the dashboard's process.

    Its one remaining act is to probe the cloud metadata addresses. It has no switch, so it is not started.
    """
    return mock.patch("ray._private.services.start_api_server", return_value=(None, None))
