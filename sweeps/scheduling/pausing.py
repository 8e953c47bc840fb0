"""Signal handling: SIGTERM, SIGUSR1 and Ctrl-C make the running jobs save a checkpoint and stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
# The wait for jobs to save is limited, because a job on a lost node never answers.
GRACE_SECONDS = 60
EXIT_STATUS = os.EX_TEMPFAIL


class Paused(BaseException):
    """The sweep was told to stop, and the same command continues it. Like Ctrl-C, this is no error."""


def _stop(number: int, _: object = None) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else Paused


def _handle(handler: Callable[[int, object], None]) -> None:
    if threading.current_thread() is threading.main_thread():
        for number in SIGNALS:
            signal.signal(number, handler)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Make a signal raise at once. This is for the times when no job has anything to save."""
    before = {number: signal.getsignal(number) for number in SIGNALS}
    _handle(_stop)
    try:
        yield
    except SystemExit as exiting:
        # Ray installs a handler that turns SIGTERM into this exit.
        if exiting.code == signal.SIGTERM:
            raise Paused from None
        raise
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)


class Pause:
    """Tells jobs on any node to pause, by lengthening a file. NFS could hide a newly created one."""

    def __init__(self, marker: Path) -> None:
        self._marker = marker
        self._process = os.getpid()
        self._signal: int | None = None
        self._timer = threading.Timer(GRACE_SECONDS, self._give_up)
        self._timer.daemon = True
        self._is_overdue = False

    @property
    def requested(self) -> bool:
        return self._signal is not None

    def tell_jobs(self) -> None:
        """Make the running jobs save and stop. Lengthening the file works even on a full disk."""
        with suppress(OSError):
            os.truncate(self._marker, 1)

    def listen(self) -> None:
        """Install the signal handlers. Call this before each job, because Ray replaces them as it starts."""
        _handle(self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        if os.getpid() != self._process:
            return  # A forked DataLoader worker inherited this handler.
        if self._signal is None:
            self._signal = number
            self.tell_jobs()
            self._timer.start()
        elif self._is_overdue or number == signal.SIGINT:
            _stop(self._signal)

    def _give_up(self) -> None:
        self._is_overdue = True
        os.kill(self._process, signal.SIGUSR1)

    def __enter__(self) -> "Pause":
        self._marker.write_text("")
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._timer.cancel()
        self._marker.unlink(missing_ok=True)
        # Slurm or Kubernetes may stop Ray first, and the resulting error is only a symptom.
        if self._signal is not None and (error is None or isinstance(error, Exception)):
            _stop(self._signal)
