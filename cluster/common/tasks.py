"""The interface between a pool of workers and its caller. The pool passes messages on as opaque text."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol


class Task(NamedTuple):
    id: str
    payload: str


class Result(NamedTuple):
    payload: str
    worker_is_sound: bool = True
    """False if the process may have been left in a bad state, and should take no further task."""


Work = Callable[[str, Callable[[str], None]], Result]
"""Runs in a worker, given a task's payload and a function that sends progress updates to the queue."""

Overdue = Callable[[], Iterable[str]]
"""Called about once a second. Returns the ids of the running tasks that must be killed."""


class TaskQueue(Protocol):
    def take(self) -> Task | None:
        """Return a task that can start now, or None. If nothing is running either, None stops the pool."""

    def on_update(self, task: str, update: str) -> None: ...

    def finish(self, task: str, result: str) -> None: ...

    def on_worker_lost(self, task: str, reason: str) -> None:
        """The task's worker died."""
