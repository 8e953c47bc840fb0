"""Running tasks one after another in this process, without Ray."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cluster.common.tasks import Overdue, TaskQueue, Work

WATCH_SECONDS = 1.0
# Nothing else uses this signal, and it is ignored if it arrives after the handler has gone.
_SIGNAL = signal.SIGURG


class _Interrupted(BaseException):
    """Raised inside overdue work. It is not an `Exception`, because the work might catch those."""


def run_inline(queue: TaskQueue, work: Work, overdue: Overdue = list) -> None:
    """Run `work` on every task of `queue`. A task that `overdue` names is interrupted, as if by Ctrl-C."""
    lock = threading.Lock()

    def send(task: str, update: str) -> None:
        with lock:
            queue.on_update(task, update)

    while task := queue.take():
        try:
            with _watching(overdue, lock):
                result = work(task.payload, partial(send, task.id))
        except _Interrupted:
            queue.on_worker_lost(task.id, "It was interrupted.")
        else:
            queue.finish(task.id, result.payload)


@contextmanager
def _watching(overdue: Overdue, lock: threading.Lock) -> Iterator[None]:
    """Poll `overdue` from another thread, and interrupt this thread if it names a task or raises."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread can be interrupted.
        return
    over, thread = threading.Event(), threading.get_ident()
    raised: list[BaseException] = []

    def watch() -> None:
        while not raised and not over.wait(WATCH_SECONDS):
            with lock:
                try:
                    raised.extend(_Interrupted() for _ in overdue())
                except Exception as error:
                    raised.append(error)
                if raised:
                    signal.pthread_kill(thread, _SIGNAL)

    def interrupt(*_: object) -> None:
        if raised and not over.is_set():
            raise _Interrupted

    before = signal.signal(_SIGNAL, interrupt)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
        signal.signal(_SIGNAL, before)
        if raised and isinstance(raised[0], Exception):
            raise raised[0] from None
