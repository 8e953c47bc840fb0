"""A separate process mirrors the record to W&B, so that W&B can never fail or stall a trial."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from sweeps.config.wandb_section import Wandb
from sweeps.record.writer import RecordWriter

FLUSH_SECONDS = 120
SHORT_FLUSH_SECONDS = 10
"""Used after a signal, because the cluster's scheduler is about to kill the process."""

logger = logging.getLogger(__name__)


@contextmanager
def mirrored(settings: Wandb | None, writer: RecordWriter) -> Iterator[None]:
    if settings is None or (settings.mode or os.environ.get("WANDB_MODE")) == "disabled":
        yield
        return
    folder, seconds = writer.record.folder, SHORT_FLUSH_SECONDS
    command = [sys.executable, "-P", "-m", "sweeps.tracking.follower"]
    follower = subprocess.Popen(
        [*command, folder.resolve(), settings.model_dump_json()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,  # Ctrl-C must not reach it.
    )
    assert follower.stdin is not None
    relay = threading.Thread(target=_relay, args=[follower.stdout], daemon=True)
    relay.start()
    try:
        yield
        seconds = FLUSH_SECONDS
    finally:
        with suppress(BrokenPipeError), follower.stdin as pipe:
            pipe.write(str(seconds))
        with suppress(subprocess.TimeoutExpired):
            follower.wait(seconds + SHORT_FLUSH_SECONDS)
        follower.kill()
        relay.join(SHORT_FLUSH_SECONDS)
        if follower.wait():
            logger.warning("Some results did not reach W&B. Send them with `hazesweep sync %s`.", folder)


def _relay(warnings: Iterable[str]) -> None:
    for line in warnings:
        logger.warning(line.strip())
