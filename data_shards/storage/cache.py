"""Decoded images in memory-mapped files, which every process on a machine shares.

Images are looked up one by one, by key. They are stored many to a file, because a process can map only some
thousands of files. Such a file is a cache entry: an index sorted by key, followed by the pixels. Its name
holds its image count and its size, and it never changes once it has that name.

A reader holds a shared lock on an entry for as long as it is mapped. The system drops the lock when the
process dies, so "in use" is never stale.
"""

import fcntl
import hashlib
import itertools
import logging
import mmap
import os
import re
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from data_shards.images.decoding import Image
from data_shards.storage.cache_folder import default_budget, default_folder, free_bytes

SUFFIX = ".pixels"
INDEX_BYTES_PER_IMAGE = 24
"""The index has three rows of 64-bit numbers: the two halves of each key, and the offset of its pixels."""
LARGEST_SHARE_OF_DISK = 0.9
"""Whatever the budget, the cache leaves some of the free space for checkpoints and logs."""
# An entry is the unit of eviction, and the most work that a kill can cost. Each needs a file descriptor.
ENTRIES_PER_BUDGET = 32
SMALLEST_ENTRY_LIMIT = 256 * 2**20
SMALLEST_TOP_UP = 0.01
"""Smaller additions are skipped, or each rise in the free space would create another tiny entry."""

_ENTRY_NAME = re.compile(r"[0-9a-f]{16}-(?P<count>\d+)-(?P<size>\d+)")

Keys = NDArray[np.uint64]
"""One row for each image, with the two halves of a 128-bit hash of all that decides its pixels."""
Place = tuple[mmap.mmap, int]
"""The read-only entry that holds an image, and the offset of its pixels."""
Decoder = Callable[[list[int]], Generator[Image, None, None]]
"""Yields the images that belong to these rows of the keys, in order."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheEntry:
    name: str
    bytes: int
    last_used: datetime
    in_use: bool


class ImageCache:
    """A `folder` of decoded images that stays within `budget` bytes. A budget of 0 turns the cache off."""

    def __init__(self, folder: Path | None = None, budget: int | None = None) -> None:
        self.folder = (folder or default_folder()).absolute()
        self._partial = self.folder / "fill.partial"
        self.budget = default_budget(self.folder, self._held_bytes()) if budget is None else budget

    def capacity(self) -> int:
        """The bytes that the cache can hold: its budget, or less if the disk is too small for that."""
        return min(self.budget, int(LARGEST_SHARE_OF_DISK * (free_bytes(self.folder) + self._held_bytes())))

    def entries(self) -> list[CacheEntry]:
        """Return the entries, least recently used first."""
        entries = []
        for path, status in self._files():
            with suppress(FileNotFoundError):
                last_used = datetime.fromtimestamp(status.st_mtime, UTC)
                entries.append(CacheEntry(path.stem, status.st_size, last_used, _is_in_use(path)))
        return entries

    def clear(self) -> int:
        """Remove every entry that no process is using, and return the bytes freed."""
        if not self.folder.is_dir():
            return 0
        with self._lock():
            idle = [self._path(entry.name) for entry in self.entries() if not entry.in_use]
            return sum(map(_remove, [self._partial, *idle]))

    def find(self, keys: Keys) -> list[Place | None]:
        """Return the place of each image, or None where it is not cached. A place keeps its entry in use."""
        places: list[Place | None] = [None] * len(keys)
        self._look_up(keys, places)
        return places

    def find_or_add(self, keys: Keys, sizes: NDArray[np.int64], decode: Decoder) -> list[Place | None]:
        """Like `find`, after adding as many of the missing images as fit, the earlier ones first.

        `sizes` gives the bytes of each image's pixels, and `decode` is asked for the images that are added.
        """
        places = self.find(keys)
        if None not in places or not self.budget:
            return places
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._lock():
                # The previous holder of the lock may have added these images.
                missing = self._look_up(keys, places)
                try:
                    self._add(keys, sizes, missing, decode)
                finally:
                    self._look_up(keys, places)
        except OSError as error:
            logger.warning(
                "Cannot cache decoded images in %s (%s), so they are read from the shards, which is slower. "
                "Set HAZESWEEP_SCRATCH to a local folder with room.",
                self.folder,
                error.strerror,
            )
        return places

    def _look_up(self, keys: Keys, places: list[Place | None]) -> NDArray[np.intp]:
        """Fill in the empty places of the images that are cached, and return the rows of the others."""
        missing = np.flatnonzero([place is None for place in places])
        missing = missing[keys[missing, 0].argsort()]  # Sorted keys are searched for much faster.
        for path, _ in reversed(self._files() if self.budget else []):
            if not len(missing):
                break
            with suppress(OSError):  # Another process may just have evicted it.
                missing = _look_up_in_entry(path, keys, missing, places)
        return np.sort(missing)

    def _add(self, keys: Keys, sizes: NDArray[np.int64], missing: NDArray[np.intp], decode: Decoder) -> None:
        _remove(self._partial)  # Left by a process that was killed.
        capacity, entries = self.capacity(), self.entries()
        totals = np.cumsum(sizes[missing] + INDEX_BYTES_PER_IMAGE)
        totals = totals[totals <= capacity - sum(entry.bytes for entry in entries if entry.in_use)]
        if not len(totals) or (len(missing) < len(keys) and len(totals) < SMALLEST_TOP_UP * len(missing)):
            return
        excess = int(totals[-1]) + sum(entry.bytes for entry in entries) - capacity
        for entry in entries:
            if excess > 0 and not entry.in_use:
                excess -= _remove(self._path(entry.name))
        entry_limit = max(SMALLEST_ENTRY_LIMIT, capacity // ENTRIES_PER_BUDGET)
        rows, entry_numbers = missing[: len(totals)], totals // entry_limit
        with closing(decode(rows.tolist())) as images:
            for part in np.split(rows, np.flatnonzero(np.diff(entry_numbers)) + 1):
                self._write_entry(keys[part], sizes[part], itertools.islice(images, len(part)))

    def _write_entry(self, keys: Keys, sizes: NDArray[np.int64], images: Iterable[Image]) -> None:
        ends = len(keys) * INDEX_BYTES_PER_IMAGE + np.cumsum(sizes)
        index = np.vstack([keys.T, (ends - sizes).astype(np.uint64)])[:, keys[:, 0].argsort()].tobytes()
        try:
            with self._partial.open("wb") as file:
                if sys.platform == "linux":  # Meet a full disk or quota before decoding anything.
                    os.posix_fallocate(file.fileno(), 0, int(ends[-1]))
                file.write(index)
                for image, size in zip(images, sizes, strict=True):
                    if file.write(image.tobytes()) != size:  # Every later image would be read shifted.
                        raise ValueError(f"a decoded image has {image.size} bytes, and {size} were expected")
                file.flush()
                os.fsync(file.fileno())
            name = f"{hashlib.sha256(index).hexdigest()[:16]}-{len(keys)}-{ends[-1]}"
            self._partial.replace(self._path(name))
        finally:
            _remove(self._partial)

    def _files(self) -> list[tuple[Path, os.stat_result]]:
        """The entries' files, least recently used first."""
        files = []
        for path in self.folder.glob(f"*{SUFFIX}"):
            with suppress(FileNotFoundError):  # Another process may just have evicted it.
                files.append((path, path.stat()))
        return sorted(files, key=lambda file: file[1].st_mtime_ns)

    def _held_bytes(self) -> int:
        return sum(status.st_size for _, status in self._files())

    def _lock(self) -> FileLock:
        """One writer for the whole folder, so that two fills cannot both count on the same room."""
        return FileLock(self.folder / "fill.lock")

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}{SUFFIX}"


def _look_up_in_entry(
    path: Path, keys: Keys, rows: NDArray[np.intp], places: list[Place | None]
) -> NDArray[np.intp]:
    """Set the places of the `rows` that this entry holds, and return the other rows."""
    with path.open("rb") as file:
        name = _ENTRY_NAME.fullmatch(path.stem)
        if not name or os.fstat(file.fileno()).st_size != int(name["size"]):
            return rows
        pixels = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        high, low, offsets = np.ndarray((3, int(name["count"])), np.uint64, pixels)
        nearest = np.searchsorted(high, keys[rows, 0]).clip(max=len(high) - 1)
        found = (high[nearest] == keys[rows, 0]) & (low[nearest] == keys[rows, 1])
        if found.any():
            fcntl.flock(file, fcntl.LOCK_SH)  # The mapping has a duplicate of the descriptor, and keeps this.
            with suppress(OSError):  # A read-only cache still serves.
                os.utime(file.fileno())
        for row, offset in zip(rows[found].tolist(), offsets[nearest[found]].tolist(), strict=True):
            places[row] = pixels, offset
    return np.asarray(rows[~found])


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
