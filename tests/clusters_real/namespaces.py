"""Hosts with no way out, for servers that a test starts."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

REPOSITORY = Path(__file__).parents[2]
_NAMED = [Path(sys.base_prefix), Path(sys.prefix), REPOSITORY]
# Python and this project, which every host needs. A link, such as pyenv's, is needed as well as its target.
PROGRAMS = sorted({*_NAMED, *(path.resolve() for path in _NAMED)})


def require(*programs, path=None):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("making network namespaces needs root")
    if missing := [name for name in ("ip", "nsenter", *programs) if not shutil.which(name, path=path)]:
        pytest.skip(f"not installed: {', '.join(missing)}")


def ip(arguments):
    return subprocess.run(["ip", *arguments.split()], check=True, capture_output=True, text=True).stdout


def processes(namespace):
    found = []
    for pid in ip(f"netns pids {namespace}").split():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(int(pid)))
    return found


def kill(victims):
    for process in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@contextlib.contextmanager
def namespace():
    """Whatever runs in it was started by the test, and ends with it."""
    name = f"hz-{secrets.token_hex(4)}"
    ip(f"netns add {name}")
    try:
        ip(f"-n {name} link set lo up")
        yield name
    finally:
        for _ in range(100):
            if not (left := processes(name)):
                break
            kill(left)
            psutil.wait_procs(left, timeout=0.2)
        ip(f"netns delete {name}")
