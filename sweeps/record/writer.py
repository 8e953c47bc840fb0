"""Writes the record. A lock ensures that only one process writes to a run folder."""

import json
import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
DRIVER_NAME = ".driver.json"
STEPS_NAME = ".steps.json"
LOST_HOST_SECONDS = 600
"""How long to wait for a network file system to release the lock of a host that may have died."""
_STEPS = TypeAdapter(dict[str, int])

logger = logging.getLogger(__name__)


@contextmanager
def locked(folder: Path, remedy: str = "Wait for it, or use --out.") -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_NAME)
    before, deadline = _last_changes(folder), None
    while True:
        with suppress(Timeout):
            # The wait covers a `status`, which takes the lock for an instant.
            held = lock.acquire(timeout=2)
            break
        host = _other_host(folder)
        if host is None or _last_changes(folder) != before:
            raise InputError(f"another hazesweep is running in {folder}. {remedy}")
        if deadline is None:
            deadline = time.monotonic() + LOST_HOST_SECONDS
            logger.warning("%s is locked by %s. Waiting, in case that machine has died.", folder, host)
        if time.monotonic() >= deadline:
            # The lock is never broken, because a host that is only cut off may come back and write.
            raise InputError(
                f"{folder} is locked by {host}, which has recorded nothing for {LOST_HOST_SECONDS} seconds. "
                f"If that machine is down, delete {folder / LOCK_NAME} and run the command again."
            )
    with held:
        yield


def _other_host(folder: Path) -> str | None:
    """The host of the folder's last driver, unless it is this one, where a dead process holds no lock."""
    with suppress(OSError, ValueError, KeyError):
        if (host := json.loads((folder / DRIVER_NAME).read_bytes())["host"]) != socket.gethostname():
            return str(host)
    return None


def _last_changes(folder: Path) -> list[int]:
    """When the files that a working driver keeps writing were changed. Opening them gets past NFS's cache."""
    times = []
    for name in (LOG_NAME, STEPS_NAME):
        with suppress(OSError), (folder / name).open("rb") as file:
            times.append(os.fstat(file.fileno()).st_mtime_ns)
    return times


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
