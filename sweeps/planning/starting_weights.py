"""Copies the files that `weights` names when a sweep starts, so that later edits cannot affect a trial."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from data_shards.common.files import file_sha256, replacing
from data_shards.errors import InputError
from lightning_modules.weights.published import RAW_SUFFIX, WeightsChoice
from sweeps.common.paths import HEADER_NAME, RESOLVED_NAME
from sweeps.config.sweep_file import SweepFile
from sweeps.record.record import read_record
from sweeps.record.weights_copy import WEIGHTS_NAME, copy_path

INDEX_NAME = "index.json"
"""Maps each path in the sweep file to the name of its copy."""
_INDEX = TypeAdapter(dict[str, str])

logger = logging.getLogger(__name__)


class _Identity(NamedTuple):
    file_sha256: str
    checksum: str
    """The `weights_sha256` of a configuration."""
    suffix: str


class StartingWeights:
    """Finds the starting weights of the sweep in `file`, whose run folder is `out`."""

    def __init__(self, file: SweepFile, out: Path) -> None:
        self._file, self._out = file, out
        self._paths: dict[str, Path] = {}
        self._identities: dict[Path, _Identity] = {}

    @property
    def paths(self) -> list[Path]:
        """The files that the configurations resolved so far start from."""
        return list(self._paths.values())

    def locate(self, written: str) -> Path:
        """The file to read for a value of `weights`: the user's own or a run folder's copy.

        A sweep that was not submitted reads the user's file if it exists, so that a changed file is refused.
        """
        if written not in self._paths:
            path = Path(self._file.locate(written))
            is_resolved = self._file.path.name == RESOLVED_NAME
            if is_resolved or self._file.is_submitted or not os.access(path, os.F_OK):
                folder = (self._file.folder if is_resolved else self._out).resolve() / WEIGHTS_NAME
                if (name := _read_index(folder).get(written)) and (folder / name).is_file():
                    logger.info(
                        "Using %s, the copy of %s from when the sweep started.", folder / name, written
                    )
                    path = folder / name
            self._paths[written] = path
        return self._paths[written]

    def identify(self, path: Path, choice: WeightsChoice) -> str:
        """The checksum of the weights that `choice` took from the file."""
        if path not in self._identities:
            digest = file_sha256(path)
            if choice.taken == "averaged" and self._has_trained_from(digest):
                note = f"Using the raw weights in {path}, not the averaged ones, as {self._out} has so far."
                choice = WeightsChoice(note, "raw")
            suffix = RAW_SUFFIX + path.suffix if choice.taken == "raw" else path.suffix
            self._identities[path] = _Identity(digest, choice.checksum(digest), suffix)
            if choice.note:
                logger.info("%s", choice.note)
        return self._identities[path].checksum

    def pin(self) -> None:
        """Copy the files into the run folder, which the caller has locked. `locate` then gives the copies."""
        folder, index = self._out.resolve() / WEIGHTS_NAME, dict[str, str]()
        for written, path in self._paths.items():
            identity = self._identities[path]
            copy = copy_path(folder.parent, identity.checksum, identity.suffix)
            folder.mkdir(exist_ok=True)
            if path != copy:
                _copy(path, copy, identity.file_sha256)
            self._paths[written], self._identities[copy] = copy, identity
            # The resolved sweep file has the absolute path.
            index |= dict.fromkeys([written, self._file.locate(written)], copy.name)
        if index:
            index = _read_index(folder) | index
            with replacing(folder / INDEX_NAME) as file:
                file.write(_INDEX.dump_json(index, indent=1))

    def _has_trained_from(self, checksum: str) -> bool:
        rows = read_record(self._out).configurations.values() if (self._out / HEADER_NAME).is_file() else ()
        trained = (row.configuration for row in rows if not row.configuration.is_external)
        return any(each.settings.weights_sha256 == checksum for each in trained)


def _read_index(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValidationError):
        return _INDEX.validate_json((folder / INDEX_NAME).read_bytes())
    return {}


def _copy(path: Path, copy: Path, sha256: str) -> None:
    digest = hashlib.sha256()
    with path.open("rb") as original, replacing(copy) as file:
        while block := original.read(1 << 20):
            digest.update(block)
            file.write(block)
        if digest.hexdigest() != sha256:
            raise InputError(f"{path} changed while the sweep was starting. Run the same command again.")
