"""The process that keeps W&B up to date. It exits once its stdin is closed."""

import logging
import os
import shutil
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from sweeps.config.wandb_section import Wandb
from sweeps.tracking.follower import follow
from sweeps.tracking.mirroring import SHORT_FLUSH_SECONDS
from sweeps.tracking.wandb_runs import wandb_runs


def _exit_now(status: int, temporary: str) -> None:
    """Exit at once. W&B's exit handler would wait for a server that may never answer."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    shutil.rmtree(temporary, ignore_errors=True)
    os._exit(status)


def _watch_driver(ending: threading.Event, temporary: str) -> None:
    # The driver writes how many seconds are left for sending, unless it was killed.
    seconds = float(sys.stdin.readline() or SHORT_FLUSH_SECONDS)
    ending.set()
    time.sleep(seconds)
    _exit_now(1, temporary)


def main(folder: str, settings: str) -> None:
    logging.getLogger("sweeps.tracking").addHandler(logging.StreamHandler(sys.stdout))
    # W&B removes its temporary folders in the exit handlers that we skip, so they all go in one of ours.
    temporary = tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="hazesweep-")
    ending, has_everything = threading.Event(), False
    threading.Thread(target=_watch_driver, args=[ending, temporary], daemon=True).start()
    try:
        # Wait for the lock, which `sync` or the process of a killed driver may still hold.
        opened = partial(wandb_runs, Wandb.model_validate_json(settings), Path(folder), wait_seconds=-1)
        has_everything = follow("W&B", Path(folder), opened, ending)
    finally:
        _exit_now(0 if has_everything else 1, temporary)


if __name__ == "__main__":
    main(*sys.argv[1:])
