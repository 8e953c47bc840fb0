"""Reading a sweep file, and pointing at the line where a mistake lies."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_shards.errors import FieldPath, InputError
from data_shards.validation import validated
from sweeps.config.model import Sweep, Trial
from sweeps.config.overrides import override_trial, put, split_path
from sweeps.config.yaml_text import MOST_BYTES, YamlError, parse_yaml


class LocatedError(InputError):
    """An error whose message already says where it is."""


class SweepFile:
    def __init__(self, path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> None:
        self.path = Path(path)
        self._lines: dict[FieldPath, int] = {}
        self._overridden: dict[FieldPath, str] = {}
        with self.located():
            written = self._read()
            for assignment in overrides:
                self._override(written, assignment)
            self.sweep = validated(Sweep, {"name": self.path.stem, **written})

    def locate(self, written: str) -> str:
        """A path from the file, as seen from anywhere. URLs stay as they are."""
        return written if "://" in written else str((self.path.parent / Path(written).expanduser()).resolve())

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
        for overridden, assignment in reversed(self._overridden.items()):
            if field and all(ours == theirs for ours, theirs in zip(field, overridden, strict=False)):
                return f"{self.path} with --set {assignment}"
        written = next((field[:end] for end in range(len(field), -1, -1) if field[:end] in self._lines), None)
        return str(self.path) if written is None else f"{self.path}:{self._lines[written]}"

    def _read(self) -> dict[str, Any]:
        try:
            with self.path.open("rb") as file:
                written, self._lines = parse_yaml(file.read(MOST_BYTES + 1))
        except OSError as error:
            raise InputError(f"{error.strerror}. Give a sweep file; `hazesweep init` writes one.") from None
        if not isinstance(written, dict):
            raise InputError(
                "a sweep file is a mapping with at least `sources`. `hazesweep init` writes one."
            )
        # A section whose lines are all commented out reads as null.
        return {
            key: value for key, value in written.items() if value is not None or key not in Sweep.model_fields
        }

    def _override(self, written: dict[str, Any], assignment: str) -> None:
        key, equals, text = assignment.partition("=")
        try:
            if not equals:
                raise InputError("write it as key=value, as in --set trial.steps=100.")
            path, value = split_path(key.strip()), parse_yaml(text)[0]
        except InputError as error:
            raise LocatedError(f"--set {assignment}: {error}") from None
        if path[0] in Trial.model_fields:
            path = ("trial", *path)
        elif path[0] == "space" and len(path) > 1:
            path = ("space", key.strip().removeprefix("space."))
        self._overridden[path] = assignment
        if path[0] == "trial" and len(path) > 1:
            sweep = validated(Sweep, {"name": self.path.stem, **written})
            with self.located("trial"):
                written["trial"] = override_trial(sweep, {path[1:]: value})
        elif path[0] == "space" and len(path) > 1 and value is None:
            written.get("space", {}).pop(path[1], None)
        else:
            put(written, path, value, lambda at, held: {"path": held} if at[0] == "sources" else held)
