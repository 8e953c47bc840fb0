"""Keeps the mirrors up to date while a sweep runs. None of them can fail or stall a trial."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from sweeps.config.wandb_section import Wandb
from sweeps.tracking.follower import follow, one_line

FLUSH_SECONDS = 120
SHORT_FLUSH_SECONDS = 10
"""Used after a signal, because the cluster's scheduler is about to kill the process."""

logger = logging.getLogger(__name__)

Stop = Callable[[float], None]
"""Gives a mirror that many seconds to catch up, and warns if it did not."""


@contextmanager
def mirrored(wandb: Wandb | None, folder: Path) -> Iterator[None]:
    """Mirror the run folder, whose lock the caller holds, to TensorBoard, and to W&B if `wandb` is given."""
    seconds = SHORT_FLUSH_SECONDS
    with ExitStack() as stack:
        for stop in filter(None, [_start_wandb(wandb, folder), _start_tensorboard(folder)]):
            stack.callback(lambda stop: stop(seconds), stop)
        yield
        seconds = FLUSH_SECONDS


def _start_tensorboard(folder: Path) -> Stop | None:
    """It only writes local files, so a thread is enough."""
    try:
        from sweeps.tracking.tensorboard_runs import TensorBoardRuns
    except Exception as error:  # A protobuf of the wrong version raises errors of its own.
        logger.warning("No TensorBoard files are written, because it did not load: %s", one_line(error))
        return None
    ending, has_everything, place = threading.Event(), threading.Event(), folder.resolve()

    def keep_up() -> None:
        if follow("TensorBoard", place, lambda: nullcontext(TensorBoardRuns(place)), ending):
            has_everything.set()

    def stop(seconds: float) -> None:
        ending.set()
        thread.join(seconds)
        if not has_everything.is_set():
            logger.warning(
                "TensorBoard's files are incomplete. Write them with `hazesweep sync %s --to tensorboard`.",
                folder,
            )

    thread = threading.Thread(target=keep_up, name="tensorboard", daemon=True)
    thread.start()
    return stop


def _start_wandb(settings: Wandb | None, folder: Path) -> Stop | None:
    """W&B's client can wait for ever on a server, so it runs in a process that can be killed."""
    if settings is None or (settings.mode or os.environ.get("WANDB_MODE")) == "disabled":
        return None
    command = [sys.executable, "-P", "-m", "sweeps.tracking.wandb_process"]
    process = subprocess.Popen(
        [*command, folder.resolve(), settings.model_dump_json()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,  # Ctrl-C must not reach it.
    )
    relay = threading.Thread(target=_relay, args=[process.stdout], daemon=True)
    relay.start()

    def stop(seconds: float) -> None:
        assert process.stdin is not None
        with suppress(BrokenPipeError), process.stdin as pipe:
            pipe.write(f"{seconds}\n")
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds + SHORT_FLUSH_SECONDS)
        process.kill()
        relay.join(SHORT_FLUSH_SECONDS)
        if process.wait():
            logger.warning("Some results did not reach W&B. Send them with `hazesweep sync %s`.", folder)

    return stop


def _relay(warnings: Iterable[str]) -> None:
    for line in warnings:
        logger.warning(line.strip())
