"""Writes the record. A lock ensures that only one process writes to a run folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from ruamel.yaml import YAML

from data_shards.common.files import naming, replacing
from data_shards.errors import InputError
from sweeps.common.paths import CHECKPOINTS_NAME, HEADER_NAME, LOG_NAME, RESOLVED_NAME
from sweeps.record.entries import Ended, Entry, Header
from sweeps.record.record import Record, read_record

LOCK_NAME = ".lock"
STEPS_NAME = ".steps.json"
_STEPS = TypeAdapter(dict[str, int])


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # The wait covers a `status`, which takes the lock for an instant.
        held = FileLock(folder / LOCK_NAME).acquire(timeout=2)
    except Timeout:
        raise InputError(f"another hazesweep is running in {folder}. Wait for it, or use --out.") from None
    with held:
        yield


def live_steps(folder: Path) -> dict[str, int] | None:
    """The step that each running job has reached, or None if no driver is at work in the folder."""
    try:
        steps = _STEPS.validate_json((folder / STEPS_NAME).read_bytes())
        with FileLock(folder / LOCK_NAME, blocking=False):
            return None
    except Timeout:
        return steps
    except OSError:
        return None


class RecordWriter:
    def __init__(self, record: Record, log: BinaryIO) -> None:
        self.record = record
        self._log = log

    def append(self, entry: Entry) -> None:
        """Add the whole entry to the log and to `record`, or raise and add it to neither."""
        line, length = entry.model_dump_json().encode() + b"\n", self._log.seek(0, os.SEEK_END)
        with naming(self.record.folder / LOG_NAME):
            try:
                while line:
                    line = line[self._log.write(line) :]
                if isinstance(entry, Ended):
                    os.fsync(self._log.fileno())
            except BaseException:
                self._log.truncate(length)
                raise
        self.record.apply(entry)

    def show_steps(self, steps: dict[str, int]) -> None:
        """Publish each running job's step for `status`. It changes too often to go in the log."""
        with replacing(self.record.folder / STEPS_NAME, durable=False) as file:
            file.write(_STEPS.dump_json(steps))


@contextmanager
def writing(folder: Path, header: Header) -> Iterator[RecordWriter]:
    """Begin or continue the record in a folder that the caller has locked."""
    with replacing(folder / HEADER_NAME) as file:
        file.write(header.model_dump_json(indent=1).encode())
    with replacing(folder / RESOLVED_NAME) as file:
        YAML().dump(header.sweep, file)
    (folder / CHECKPOINTS_NAME).mkdir(exist_ok=True)
    with (folder / LOG_NAME).open("a+b") as log:
        log.seek(0)
        log.truncate(sum(len(line) for line in log if line.endswith(b"\n")))
    # Without a buffer, the remainder of a failed write cannot reach the file later.
    with (folder / LOG_NAME).open("ab", buffering=0) as unbuffered:
        writer = RecordWriter(read_record(folder), unbuffered)
        writer.show_steps({})
        try:
            yield writer
        finally:
            (folder / STEPS_NAME).unlink(missing_ok=True)
