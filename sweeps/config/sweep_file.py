"""Reads a sweep file, and applies the overrides from the command line."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_shards.common.plugins.code import Code
from data_shards.common.plugins.references import references_in
from data_shards.common.validation import validated
from data_shards.errors import FieldPath, InputError, inside
from sweeps.common.paths import CODE_NAME, uses_code_copy
from sweeps.config.located_file import LocatedError, LocatedFile
from sweeps.config.model import Sweep, TrialSection
from sweeps.config.overrides import override_trial, put, refuse_if_stages_overrule, split_path, trial_path
from sweeps.config.yaml_text import parse_yaml

_BY_PATH = ("sources", "detection")
_MAY_NAME_PLUGINS = ("model", "loss", "augment", "optimizer", "schedule", "stages")
_REMEDY = "a sweep file is a mapping with at least `sources`. `hazesweep init` writes one."


class SweepFile(LocatedFile):
    def __init__(
        self,
        path: str | os.PathLike[str],
        overrides: Sequence[str] = (),
        content: bytes | None = None,
        code: Code | None = None,
    ) -> None:
        self.overrides = list(overrides)
        self.is_submitted = code is not None
        """Whether a cluster job got the file and its code as they were when the job was submitted."""
        self._overridden: dict[FieldPath, str] = {}
        super().__init__(path, _REMEDY, content)
        # A section whose lines are all commented out reads as null.
        written = {
            key: value
            for key, value in self.written.items()
            if value is not None or key not in Sweep.model_fields
        }
        with self.located():
            for assignment in overrides:
                self._override(written, assignment)
            self.sweep = validated(Sweep, {"name": self.path.stem, **written})
            self.code = code or self._read_code()
            """The plugins' source code, as it was when the file was read. None of it has run."""

    def _read_code(self) -> Code:
        if uses_code_copy(self.path):
            return Code.from_copy(self._references(), self.folder / CODE_NAME)
        return Code.gather(self._references(), self.folder)

    def _references(self) -> Iterator[str]:
        sweep = self.sweep
        rows = sweep.rows.values() if isinstance(sweep.rows, dict) else sweep.rows
        for overrides in (sweep.trial.model_dump(), sweep.space, *rows):
            for dotted, value in overrides.items():
                with suppress(InputError):  # A bad path is reported where it is used.
                    if (path := trial_path(dotted))[0] in _MAY_NAME_PLUGINS:
                        yield from references_in([path, value])
        yield from references_in(sweep.metric_names)

    def default_run_folder(self, single: bool) -> Path:
        """`runs/<name>`, or `runs/<name>-train` for a `single` trial of a file that describes a sweep."""
        is_sweep = any(
            [self.written.get("space"), self.written.get("rows"), self.sweep.space, self.sweep.rows]
        )
        return Path("runs", f"{self.sweep.name}-train" if single and is_sweep else self.sweep.name)

    def _place(self, field: FieldPath) -> str:
        for overridden, assignment in reversed(self._overridden.items()):
            if field and all(ours == theirs for ours, theirs in zip(field, overridden, strict=False)):
                return f"{self.path} with --set {assignment}"
        return super()._place(field)

    def _override(self, written: dict[str, Any], assignment: str) -> None:
        key, equals, text = assignment.partition("=")
        try:
            if not equals:
                raise InputError("write it as key=value, as in --set trial.steps=100.")
            path, value = split_path(key.strip()), parse_yaml(text)[0]
        except InputError as error:
            raise LocatedError(f"--set {assignment}: {error}") from None
        if path[0] in TrialSection.model_fields:
            path = ("trial", *path)
        elif path[0] == "space" and len(path) > 1:
            path = ("space", key.strip().removeprefix("space."))
        elif path[0] == "rows" and len(path) > 2:
            path = (*path[:2], ".".join(map(str, path[2:])))
        self._overridden[path] = assignment
        if path[0] == "trial" and len(path) > 1:
            sweep = validated(Sweep, {"name": self.path.stem, **written})
            with self.located("trial"):
                with inside(*path[1:]):
                    refuse_if_stages_overrule(sweep, path[1:])
                written["trial"] = override_trial(sweep, {path[1:]: value})
            # A field that --set fixes is no longer swept.
            space = written.get("space", {})
            written["space"] = {key: space[key] for key in space if trial_path(key) != path[1:]}
        elif path[0] == "space" and len(path) > 1 and value is None:
            written.get("space", {}).pop(path[1], None)
        else:
            put(written, path, value, lambda at, held: {"path": held} if at[0] in _BY_PATH else held)
