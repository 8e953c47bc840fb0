"""A user's YAML file that adds the file name, line and field to error messages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_shards.errors import FieldPath, InputError
from sweeps.config.yaml_text import MAX_BYTES, YamlError, parse_yaml


class LocatedError(InputError):
    """An error whose message already says where it is."""


class LocatedFile:
    def __init__(self, path: str | os.PathLike[str], remedy: str, content: bytes | None = None) -> None:
        """`remedy` says what the file should be. Given its `content`, the file need not exist."""
        self.path = Path(path)
        self.folder = self.path.parent
        """The folder that relative paths in the file start from."""
        self._lines: dict[FieldPath, int] = {}
        with self.located():
            self.content = self._read(remedy) if content is None else content
            written, self._lines = parse_yaml(self.content)
            if not isinstance(written, dict):
                raise InputError(remedy)
        self.written: dict[str, Any] = written

    def locate(self, written: str) -> str:
        """Make a path that is written in the file absolute. URLs stay as they are."""
        return written if "://" in written else str((self.folder / Path(written).expanduser()).resolve())

    @contextmanager
    def located(self, *parents: str | int) -> Iterator[None]:
        """Begin the message of any `InputError` with the file, line and field at fault."""
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            field = (*parents, *error.field)
            place = f"{self.path}:{error.line}" if isinstance(error, YamlError) else self._place(field)
            name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in field)[1:]
            raise LocatedError(": ".join(filter(None, [place, name, str(error)])), field) from None

    def _place(self, field: FieldPath) -> str:
        written = next((field[:end] for end in range(len(field), -1, -1) if field[:end] in self._lines), None)
        return str(self.path) if written is None else f"{self.path}:{self._lines[written]}"

    def _read(self, remedy: str) -> bytes:
        try:
            with self.path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{error.strerror}; {remedy}") from None
