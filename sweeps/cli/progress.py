"""Shows progress on standard error: live bars on a terminal, and plain lines otherwise."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from rich import progress as bars
from rich.console import Console

from data_shards.common.progress import Progress

LOG_SECONDS = 15
LOGGERS = ("cluster", "data_shards", "lightning_modules", "sweeps")


@contextmanager
def reporting() -> Iterator[Progress]:
    with ExitStack() as stack:
        file = sys.stderr
        if (real := sys.__stderr__) and file is real:
            # `train` copies descriptor 2 into the trial's output, where progress bars do not belong.
            file = stack.enter_context(os.fdopen(os.dup(2), "w", encoding=real.encoding, errors=real.errors))
        console = Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)
        handler = _Lines(console.print)
        # Whatever a library prints must not land among the results.
        stack.enter_context(redirect_stdout(sys.stderr))
        for logger in map(logging.getLogger, LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield stack.enter_context(_live_bars(console)) if console.is_interactive else _plain_lines(console)


class _Lines(logging.Handler):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write(record.getMessage())


@contextmanager
def _live_bars(console: Console) -> Iterator[Progress]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    tasks: dict[str, bars.TaskID] = {}
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=4) as display:

        def show(activity: str, done: int, total: int) -> None:
            if done < total:
                if activity not in tasks:
                    tasks[activity] = display.add_task(activity, total=total, completed=done)
                display.update(tasks[activity], completed=done, total=total)
            elif activity in tasks:
                display.remove_task(tasks.pop(activity))

        yield show


def _plain_lines(console: Console) -> Progress:
    written: dict[str, tuple[float, int]] = {}

    def show(activity: str, done: int, total: int) -> None:
        then, shown = written.setdefault(activity, (time.monotonic(), done))
        if done >= total:
            del written[activity]
        elif done != shown and time.monotonic() - then >= LOG_SECONDS:
            console.print(f"{activity}: {done:,} of {total:,}")
            written[activity] = (time.monotonic(), done)

    return show
