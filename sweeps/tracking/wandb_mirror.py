"""W&B is written by a process of its own, which reads the record. So it can fail or stall nothing."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from sweeps.config.model import Wandb
from sweeps.record.writer import RecordWriter

FLUSH_SECONDS = 120
HURRIED_SECONDS = 10
"""After a signal, when a scheduler's kill is on its way."""

logger = logging.getLogger(__name__)


@contextmanager
def mirrored(settings: Wandb | None, writer: RecordWriter) -> Iterator[None]:
    if settings is None or (settings.mode or os.environ.get("WANDB_MODE")) == "disabled":
        yield
        return
    folder, seconds = writer.record.folder, HURRIED_SECONDS
    follower = subprocess.Popen(
        [
            sys.executable,
            "-P",
            "-m",
            "sweeps.tracking.follower",
            folder.resolve(),
            settings.model_dump_json(),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,  # Out of Ctrl-C's reach.
    )
    assert follower.stdin is not None
    relay = threading.Thread(target=_relay, args=[follower.stdout], daemon=True)
    relay.start()
    try:
        yield
        seconds = FLUSH_SECONDS
    finally:
        with suppress(BrokenPipeError), follower.stdin as orders:
            orders.write(str(seconds))
        with suppress(subprocess.TimeoutExpired):
            follower.wait(seconds + HURRIED_SECONDS)
        follower.kill()
        relay.join(HURRIED_SECONDS)
        if follower.wait():
            logger.warning("W&B has not got everything. `hazesweep sync %s` sends the rest.", folder)


def _relay(warnings: Iterable[str]) -> None:
    for line in warnings:
        logger.warning(line.strip())
