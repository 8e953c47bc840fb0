"""Decoded images in memory-mapped files, which every process on a machine shares.

A reader holds a shared lock on its file for as long as it is mapped. The system drops the lock when the
process dies, so "in use" is never stale.
"""

import fcntl
import logging
import mmap
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from data_shards.images import Image
from data_shards.scratch import default_budget, default_folder

SUFFIX = ".pixels"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheEntry:
    name: str
    bytes: int
    last_used: datetime
    in_use: bool


class ImageCache:
    """A folder of decoded images that stays within `budget` bytes. A budget of 0 turns it off."""

    def __init__(self, folder: Path | None = None, budget: int | None = None) -> None:
        self.folder = (folder or default_folder()).absolute()
        if budget is None:
            budget = default_budget(self.folder, sum(entry.bytes for entry in self.entries()))
        self.budget = budget

    def entries(self) -> list[CacheEntry]:
        """Least recently used first."""
        entries = []
        for path in self.folder.glob(f"*{SUFFIX}"):
            with suppress(FileNotFoundError):  # Another process may just have evicted it.
                status = path.stat()
                last_used = datetime.fromtimestamp(status.st_mtime, UTC)
                entries.append(CacheEntry(path.stem, status.st_size, last_used, _is_in_use(path)))
        return sorted(entries, key=lambda entry: entry.last_used)

    def clear(self) -> int:
        """Remove every entry that no process is using, and return the bytes freed."""
        if not self.folder.is_dir():
            return 0
        with self._lock():
            idle = [self._path(entry.name) for entry in self.entries() if not entry.in_use]
            return sum(map(_remove, [self._partial, *idle]))

    def open(self, name: str, size: int) -> mmap.mmap | None:
        """The entry, read-only, if it is there and whole."""
        with suppress(OSError), self._path(name).open("rb") as file:
            if self.budget and os.fstat(file.fileno()).st_size == size:
                fcntl.flock(file, fcntl.LOCK_SH)
                with suppress(OSError):  # A read-only cache still serves.
                    os.utime(file.fileno())
                return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        return None

    def open_or_fill(self, name: str, size: int, images: Callable[[], Iterable[Image]]) -> mmap.mmap | None:
        """The entry, first written from `images` if it is absent. None if there is no room for it."""
        pixels = self.open(name, size)
        if pixels is not None or not 0 < size <= self.budget:
            return pixels
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._lock():
                # Whoever held the lock before may have filled this very entry.
                if (pixels := self.open(name, size)) is None and self._make_room(size):
                    self._fill(name, size, images())
                    pixels = self.open(name, size)
        except OSError as error:
            logger.warning(
                "Cannot cache decoded images in %s (%s), so they are read from the shards, which is slower. "
                "Set HAZESWEEP_SCRATCH to a local folder with room.",
                self.folder,
                error.strerror,
            )
        return pixels

    def _make_room(self, size: int) -> bool:
        _remove(self._partial)  # Left by a process that was killed.
        entries = self.entries()
        idle = [entry for entry in entries if not entry.in_use]
        excess = size + sum(entry.bytes for entry in entries) - self.budget
        if excess > sum(entry.bytes for entry in idle):
            return False
        while excess > 0 and idle:
            excess -= _remove(self._path(idle.pop(0).name))
        return True

    def _fill(self, name: str, size: int, images: Iterable[Image]) -> None:
        try:
            with self._partial.open("wb") as file:
                if sys.platform == "linux":  # Meet a full disk or quota before decoding anything.
                    os.posix_fallocate(file.fileno(), 0, size)
                for image in images:
                    file.write(image.tobytes())
                file.flush()
                os.fsync(file.fileno())
            self._partial.replace(self._path(name))
        finally:
            _remove(self._partial)

    def _lock(self) -> FileLock:
        """One writer for the whole folder, so that two fills cannot both count on the same room."""
        return FileLock(self.folder / "fill.lock")

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}{SUFFIX}"

    @property
    def _partial(self) -> Path:
        return self.folder / "fill.partial"


def _is_in_use(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def _remove(path: Path) -> int:
    """Delete the file if it exists, and return its size."""
    with suppress(FileNotFoundError):
        size = path.stat().st_size
        path.unlink()
        return size
    return 0
