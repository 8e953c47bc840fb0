"""The location of hazesweep's cache, and the lock that stops shards in use from being cleared."""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from data_shards.errors import InputError


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hazesweep"


def first_use_shards() -> Path:
    """The folder of the shards that are made from raw datasets on first use."""
    return (cache_root() / "shards").absolute()


def is_made_on_first_use(location: str) -> bool:
    return Path(location).resolve().parent == first_use_shards().resolve()


class ShardsInUse:
    """While this object exists, `hazesweep cache --clear --shards` removes no shards.

    It holds a shared lock, which the system also drops if the process is killed.
    """

    def __init__(self) -> None:
        with suppress(OSError):  # A sweep on shards elsewhere must run without a writable home.
            descriptor = _open_lock()
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextmanager
def shards_unused() -> Iterator[None]:
    """Raise `InputError` if a `ShardsInUse` exists in any process. New ones wait until the block ends."""
    with os.fdopen(_open_lock()) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                "nothing was removed, because a running sweep or data loader may need these shards. "
                "Wait for it to end, or leave out --shards."
            ) from None
        yield


def _open_lock() -> int:
    cache_root().mkdir(parents=True, exist_ok=True)
    # On NFS, a shared lock needs the file open for reading, and an exclusive one for writing.
    return os.open(cache_root() / "shards.lock", os.O_RDWR | os.O_CREAT, 0o600)
