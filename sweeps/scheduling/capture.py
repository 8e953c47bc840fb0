"""Captures all that this process and its children print while a job runs, from Python or native code."""

import ctypes
import faulthandler
import functools
import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from sweeps.common.redaction import secret_values
from sweeps.scheduling.output_process import message

FLUSH_SECONDS = 10
"""The longest wait for a job's output to reach the disk."""
# Up to PIPE_BUF bytes go through a pipe in one piece, and JSON takes up to 12 bytes for a character.
_CHARACTERS_AT_ONCE = (select.PIPE_BUF - 64) // 12
_START = """
import sys
sys.path.append(sys.argv[1])
from sweeps.scheduling.output_process import main
main(b"\\0" + sys.argv[2].encode(), sys.argv[3] == "True")
"""


class OutputCapture:
    """Owns an `output_process`, which serves one job after another.

    With `echoes`, the output also goes where it would have gone, except that native output is all shown on
    standard error.
    """

    def __init__(self, echoes: bool) -> None:
        self._echoes, token = echoes, os.urandom(8).hex()
        self._mark = b"\0" + token.encode()
        self._variables = 0
        (theirs, self._pipe), (self._answers, their_answers) = os.pipe(), os.pipe()
        command = [
            sys.executable,
            "-I",
            "-S",
            "-c",
            _START,
            str(Path(__file__).parents[2]),
            token,
            str(echoes),
        ]
        # Its own session keeps it alive when the worker's process group is killed.
        self._process = subprocess.Popen(command, stdin=theirs, stdout=their_answers, start_new_session=True)
        os.close(theirs)
        os.close(their_answers)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        """The process ends by itself, once any children that the job left behind have ended too."""
        os.close(self._pipe)
        os.close(self._answers)
        threading.Thread(target=self._process.wait, daemon=True).start()

    @contextmanager
    def job(self, folder: Path, rank: int) -> Iterator[None]:
        """Send the block's output to the job's `folder`. It is on the disk when the block ends."""
        _flush()
        with ExitStack() as stack:
            self._send("begin", [str(folder), rank])
            self._send_secrets()
            stack.callback(self._end)
            terminal = {}
            for number, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):
                if stream is None:
                    continue  # It was closed at the start, so the number may belong to another file by now.
                terminal[id(stream)] = saved = os.dup(number)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, number)
                os.dup2(self._pipe, number)
            stack.callback(_flush)
            # A notebook's streams never reach those descriptors. They are patched and not replaced, because
            # logging handlers hold on to them.
            for key, each in {id(each): each for each in (sys.stdout, sys.stderr) if each}.items():
                stack.enter_context(self._copying(each, terminal.get(key)))
            if sys.__stderr__ and not faulthandler.is_enabled():
                faulthandler.enable(2)
                stack.callback(faulthandler.disable)
            yield

    def write(self, text: str) -> None:
        """Add `text` to the running job's output, without showing it."""
        if len(os.environ) != self._variables:  # The user's code may have loaded a .env file.
            self._send_secrets()
        for at in range(0, len(text), _CHARACTERS_AT_ONCE):
            self._send("text", text[at : at + _CHARACTERS_AT_ONCE])

    @contextmanager
    def _copying(self, stream: Any, terminal: int | None) -> Iterator[None]:
        """Copy what is written to `stream`. `terminal` is where its own descriptor led before the job."""
        original = stream.write
        show: Callable[[str], object] = original if self._echoes else len
        if self._echoes and terminal is not None:
            show = functools.partial(_write_to, terminal, stream)
        is_open = True

        def write(text: str) -> int:
            # Someone may have kept this function, and the descriptors are closed after the job.
            if not (is_open and isinstance(text, str)):
                return int(original(text))
            show(text)
            self.write(text)
            return len(text)

        stream.write = write
        try:
            yield
        finally:
            stream.write, is_open = original, False

    def _send_secrets(self) -> None:
        self._variables = len(os.environ)
        self._send("secrets", secret_values(os.environ))

    def _send(self, kind: str, content: object = None) -> None:
        with suppress(BrokenPipeError):
            _write_all(self._pipe, message(self._mark, kind, content))

    def _end(self) -> None:
        self._send("end")
        # `select.select` refuses the high descriptors of a process with many open files.
        (answers := select.poll()).register(self._answers)
        if answers.poll(1000 * FLUSH_SECONDS):
            os.read(self._answers, 64)


_workers_capture = functools.cache(functools.partial(OutputCapture, echoes=False))


@contextmanager
def capturing(folder: Path, rank: int, echoes: bool) -> Iterator[Callable[[str], None]]:
    """Write the block's output to a job's `folder`, and yield a function that adds text to it.

    `echoes` is for the user's own process. A worker shows nothing, and keeps one capture for all its jobs.
    """
    with ExitStack() as stack:
        if echoes:
            stack.callback((capture := OutputCapture(echoes)).close)
        elif not (capture := _workers_capture()).is_alive:
            capture.close()
            _workers_capture.cache_clear()
            capture = _workers_capture()
        stack.enter_context(capture.job(folder, rank))
        yield capture.write


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):
            if stream:
                stream.flush()
    ctypes.CDLL(None).fflush(None)  # The C library has buffers of its own.


def _write_to(descriptor: int, like: TextIO, text: str) -> None:
    _write_all(descriptor, text.encode(like.encoding, like.errors or "strict"))


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
