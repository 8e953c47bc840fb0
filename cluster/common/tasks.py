"""What a pool of workers needs from whoever has the work. Messages are text, and mean nothing here."""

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
"""Runs in a worker, given a task's payload and a way to send news."""

Overdue = Callable[[], Iterable[str]]
"""Called about once a second. Returns the ids of the running tasks that must be ended by force."""


class TaskQueue(Protocol):
    def take(self) -> Task | None:
        """A task that can start now. None while nothing is running means that all is done."""

    def on_update(self, task: str, news: str) -> None: ...

    def finish(self, task: str, result: str) -> None: ...

    def on_worker_lost(self, task: str, reason: str) -> None:
        """The task's worker died."""
