"""The settings that keep a Ray cluster private: a token, a folder of its own, and no usage reports."""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Ray adds about 65 characters to reach its sockets, whose paths may have 103 on macOS and 107 on Linux.
MAX_SCRATCH_PATH = 25
PREFIX = "hz"
OWNER_FILE = "hazesweep-owner.lock"
# Only small messages pass through the object store. By default, Ray reserves 30% of the memory.
OBJECT_STORE_BYTES = 128 * 2**20


def private_variables(token: str, one_machine: bool) -> dict[str, str]:
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        # Despite its name, this keeps Ray on loopback on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if one_machine else "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        # At Ray's default niceness of 15, a trial gets a thirtieth of a core that is also in other use.
        "RAY_worker_niceness": "0",
    }


@contextmanager
def private_folder(parent: str = "") -> Iterator[str]:
    """Yield a folder for Ray's sockets and logs that only this user can enter, and remove it afterwards.

    It is made in `parent` or TMPDIR, or in /tmp if that path is too long. Killed runs' folders are removed.
    """
    parent = parent or tempfile.gettempdir()
    if len(parent.encode()) > MAX_SCRATCH_PATH:
        parent = "/tmp"
    Path(parent).mkdir(parents=True, exist_ok=True)
    _remove_abandoned(Path(parent))
    with (
        tempfile.TemporaryDirectory("", PREFIX, parent, ignore_cleanup_errors=True) as outer,
        Path(outer, OWNER_FILE).open("wb", buffering=0) as owner,
    ):
        # Lock the file before writing the host's name, so that a new folder never looks abandoned.
        with suppress(OSError):
            fcntl.flock(owner, fcntl.LOCK_EX)
            owner.write(socket.gethostname().encode())
        # Ray makes the folder that it is given writable by everyone, so it gets one inside the private one.
        (inner := Path(outer, "r")).mkdir()
        yield str(inner)


def _remove_abandoned(parent: Path) -> None:
    """A killed run's lock is released. Other hosts' locks may be invisible here, so their folders stay."""
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            if folder.is_symlink() or folder.stat().st_uid != os.getuid():
                continue
            with (folder / OWNER_FILE).open("r+b") as owner:
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if owner.read() == socket.gethostname().encode():
                    shutil.rmtree(folder)
