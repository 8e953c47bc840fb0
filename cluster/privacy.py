"""What keeps any Ray that we start to itself: a token, a folder of its own, and no calls out."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from unittest import mock

# Ray adds about 65 characters to reach its sockets, whose paths may have 103 on macOS and 107 on Linux.
LONGEST_SCRATCH_PARENT = 25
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


def private_folder(parent: str = "") -> tempfile.TemporaryDirectory[str]:
    """For Ray's sockets and logs: in `parent` or TMPDIR, unless that is too long a path."""
    parent = parent or tempfile.gettempdir()
    if len(parent.encode()) > LONGEST_SCRATCH_PARENT:
        parent = "/tmp"
    Path(parent).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory("", "hz", parent, ignore_cleanup_errors=True)


def no_probes() -> AbstractContextManager[object]:
    """With the dashboard and usage reports both off, Ray still starts the dashboard's process.

    Its one remaining act is to probe the cloud metadata addresses. It has no switch, so it is not started.
    """
    return mock.patch("ray._private.services.start_api_server", return_value=(None, None))
