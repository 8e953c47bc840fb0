"""The exceptions for mistakes that a user can correct."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

FieldPath = tuple[str | int, ...]


class InputError(Exception):
    """A user's mistake. The message gives the cause and the remedy; `field` says which setting holds it."""

    def __init__(self, message: str, field: FieldPath = ()) -> None:
        super().__init__(message)
        self.field = field


class StorageError(InputError):
    """Shards are missing, damaged or unreachable. This is never the fault of one trial."""


@contextmanager
def inside(*parents: str | int) -> Iterator[None]:
    """Prefix the `field` of any `InputError` raised in the block with these parent fields."""
    try:
        yield
    except InputError as error:
        error.field = (*parents, *error.field)
        raise


def unknown(kind: str, name: object, known: Iterable[str], field: FieldPath = ()) -> InputError:
    """Return the error for a `name` that is not among the `known` ones, suggesting the closest."""
    choices = list(known)
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    remedy = f"Choose from: {', '.join(choices)}." if choices else "Remove it."
    return InputError(f"unknown {kind} '{name}'.{hint} {remedy}", field)


def first_line(error: Exception) -> str:
    """Return the first line of a library's error, for use in a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
