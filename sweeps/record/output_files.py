"""The files that hold what one rank of one job printed.

The output is one stream of lines, each of which starts with its time. It is cut into segments that are named
by their offset in the stream. Only the first segment and the last two are kept, so a file never changes
except by growing, and a reader on another machine can continue from an offset.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

SEGMENT_BYTES = 256 * 1024
KEPT_AT_END = 2
_NAME = re.compile(r"rank(\d+)-(\d+)\.log")


def segments(folder: Path) -> dict[int, dict[int, Path]]:
    """A job's files, by rank and then by offset, both in order."""
    names = ((_NAME.fullmatch(path.name), path) for path in folder.glob("*.log"))
    found: dict[int, dict[int, Path]] = {}
    for rank, offset, path in sorted((int(name[1]), int(name[2]), path) for name, path in names if name):
        found.setdefault(rank, {})[offset] = path
    return found


class OutputWriter:
    """Appends to one rank's output in a job's `folder`, after that of any earlier attempt."""

    def __init__(self, folder: Path, rank: int) -> None:
        self._folder, self._rank = folder, rank
        # Without `parents`, so that a run folder that was deleted does not come back.
        folder.parent.mkdir(exist_ok=True)
        folder.mkdir(exist_ok=True)
        self._offsets = list(segments(folder).get(rank, [0]))
        last = self._path(self._offsets[-1])
        written = last.read_bytes() if last.exists() else b""
        self._size = len(written)
        if written and not written.endswith(b"\n"):
            self._write(b"\n")

    def append(self, time: float, lines: Iterable[str]) -> None:
        waiting = bytearray()
        for line in lines:
            if self._size + len(waiting) >= SEGMENT_BYTES:
                self._write(waiting)
                waiting.clear()
                self._start_segment()
            waiting += f"{time:.3f} {line}\n".encode(errors="replace")
        self._write(waiting)

    def _write(self, data: bytes | bytearray) -> None:
        # On NFS, other machines see the data once the file has been closed.
        with self._path(self._offsets[-1]).open("ab") as file:
            self._size += file.write(data)

    def _start_segment(self) -> None:
        self._offsets.append(self._offsets[-1] + self._size)
        self._size = 0
        while len(self._offsets) > 1 + KEPT_AT_END:
            self._path(self._offsets.pop(1)).unlink(missing_ok=True)

    def _path(self, offset: int) -> Path:
        return self._folder / f"rank{self._rank}-{offset:012}.log"


def read_lines(files: dict[int, Path], offset: int) -> Iterator[tuple[float, str, int]]:
    """Each whole line of one rank's `files` from `offset` on: its time, its text and the offset after it.

    One line stands in for any segments that were deleted.
    """
    for start, path in files.items():
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(max(0, offset - start))
            missing, offset = start - offset, max(start, offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                time, _, text = line[:-1].decode(errors="replace").partition(" ")
                offset += len(line)
                with suppress(ValueError):  # A full disk cut the line short.
                    if missing > 0:
                        yield float(time), f"[{missing:,} bytes of output are left out here]", start
                        missing = 0
                    yield float(time), text, offset
