"""The small process that writes what a worker prints into the run folder.

It is a process and not a thread, so that it outlives a worker that crashes and records its last words. It
reads one pipe, in which native output is mixed with messages from `capture.py`, and it uses only the
standard library, so that it starts at once.
"""

import codecs
import json
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeps.common.redaction import redacted
from sweeps.record.output_files import OutputWriter

MAX_LINE = 16 * 1024
"""A longer line is broken up. The last `OVERLAP` characters wait, since they may begin a secret."""
OVERLAP = 4096
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]{0,32}[@-~]")


def message(mark: bytes, kind: str, content: object = None) -> bytes:
    """A message for the pipe. `mark` is random, so nothing that a trial prints can pass for one."""
    return mark + json.dumps([kind, content]).encode() + b"\n"


def parsed(chunks: Iterator[bytes], mark: bytes) -> Iterator[list[tuple[str, Any]]]:
    """For each chunk read from the pipe, its messages in order. The bytes between them are `native`."""
    rest = b""
    for chunk in chunks:
        native, *marked = (rest + chunk).split(mark)
        found: list[tuple[str, Any]] = []
        unfinished = mark + marked.pop() if marked and b"\n" not in marked[-1] else b""
        for each in marked:
            found.append(("native", native))
            body, _, native = each.partition(b"\n")
            with suppress(ValueError):  # Another process wrote into the middle of a very long message.
                found.append(tuple(json.loads(body)))
        # A chunk may also end inside a mark.
        begun = next((n for n in range(len(mark), 0, -1) if native.endswith(mark[:n])), 0)
        cut = len(native) if unfinished else len(native) - begun
        rest = native[cut:] + unfinished
        yield [*found, ("native", native[:cut])]


class _JobOutput:
    """Turns one job's text into redacted lines. A job that prints nothing gets no file."""

    def __init__(self, folder: str, rank: int) -> None:
        self._folder, self._rank = Path(folder), rank
        self._writer: OutputWriter | None = None
        self.secrets: list[str] = []
        self.waiting = ""

    def write(self, is_last: bool = False) -> None:
        """Write the whole lines. The rest waits, because a secret may arrive in two pieces."""
        text = _TERMINAL_CODES.sub("", self.waiting)
        whole, newline, rest = text.rpartition("\n")
        # A progress bar redraws its line after a carriage return, and only its last state is kept.
        whole, self.waiting = whole + newline, rest[rest.rfind("\r", 0, -1) + 1 :]
        if is_last and self.waiting:
            whole, self.waiting = f"{whole}{self.waiting}\n", ""
        elif len(self.waiting) > MAX_LINE + OVERLAP:
            long = redacted(self.waiting, self.secrets)
            whole, self.waiting = f"{whole}{long[:-OVERLAP]}\n", long[-OVERLAP:]
        if not whole:
            return
        lines = (
            line.rstrip("\r").rpartition("\r")[2] for line in redacted(whole, self.secrets).split("\n")[:-1]
        )
        pieces = (line[at : at + MAX_LINE] for line in lines for at in range(0, len(line) or 1, MAX_LINE))
        try:
            self._writer = self._writer or OutputWriter(self._folder, self._rank)
            self._writer.append(time.time(), pieces)
        except OSError:
            # The pipe must still be emptied, or the trial would hang. The trial reports a full disk itself.
            self._writer = None


def main(mark: bytes, echoes: bool) -> None:
    """Serve standard input until every writer has closed it. With `echoes`, native output is also shown."""
    # A scheduler signals all of a job's processes, and the worker still prints while it saves.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    job: _JobOutput | None = None
    for messages in parsed(iter(lambda: os.read(0, 2**20), b""), mark):
        for kind, content in messages:
            if kind == "native" and content and echoes:
                with suppress(OSError):
                    os.write(2, content)
            if kind == "begin":
                job = _JobOutput(*content)
            elif job and kind == "secrets":
                job.secrets = content
            elif job and kind == "end":
                job.write(is_last=True)
                job = None
                with suppress(OSError):
                    os.write(1, b".")
            elif job:
                job.waiting += decoder.decode(content) if kind == "native" else content
        if job:
            job.write()
    if job:
        job.write(is_last=True)
