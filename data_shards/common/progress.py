"""The callback through which a long operation reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of the activity, the number of finished units and the total."""


def silent(activity: str, done: int, total: int) -> None:
    """Report nothing."""
