"""A snapshot of the plugins' source files. Plugins run from it, so later edits do not affect a sweep."""

import ast
import base64
import functools
import hashlib
import importlib.util
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from data_shards.common.files import replacing
from data_shards.common.plugins.dependencies import reached
from data_shards.common.plugins.dynamic_imports import DynamicImports, dynamic_imports
from data_shards.common.plugins.places import NON_PLUGIN_PACKAGES, is_installed, path_of
from data_shards.common.plugins.references import is_python_file, split_reference
from data_shards.errors import InputError

MAX_BYTES = 8 * 2**20


class Code(BaseModel):
    names: list[str] = []
    """The plugin references that the user wrote. No other reference is imported from this snapshot."""
    files: dict[str, bytes] = {}
    """Each file's source, by place (see `places`)."""
    origins: dict[str, str] = {}
    """The path that each file was read from, for messages and for `__file__`."""

    @classmethod
    def gather(cls, references: Iterable[str], folder: Path) -> Self:
        """Snapshot the files of `references`, relative to `folder`. A missing file fails only when used."""
        names, folder = sorted(set(references)), folder.resolve()
        roots, origins = _uninstalled_packages(names), {}

        def exists(place: str) -> bool:
            for path in (path_of(place, root) for root in (folder, *roots)):
                if os.path.isfile(path):  # noqa: PTH113 (pathlib raises where it may not look)
                    origins[place] = path
                    return True
            return False

        def read(place: str) -> bytes:
            if origins[place].stat().st_size > MAX_BYTES:
                raise InputError(f"{origins[place]} is over 8 MiB. Move its data into a file of weights.")
            return origins[place].read_bytes()

        def listing(package: str) -> list[str]:
            found = (list(_python_files(path_of(package, root), package)) for root in (folder, *roots))
            return next(filter(None, found), [])

        files = reached(names, exists, read, listing)
        return cls(names=names, files=files, origins={place: str(origins[place]) for place in files})

    @classmethod
    def from_copy(cls, references: Iterable[str], folder: Path) -> Self:
        paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*.[pP][yY]"))}
        return cls(
            names=sorted(set(references)),
            files={place: path.read_bytes() for place, path in paths.items()},
            origins={place: str(path.resolve()) for place, path in paths.items()},
        )

    def copy_to(self, folder: Path) -> None:
        for place, source in self.files.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / place) as file:
                file.write(source)
        # The copy would import a file that the user has since renamed or deleted.
        for package in self.dynamic_imports().packages:
            for place in set(_python_files(folder / package, package)) - self.files.keys():
                (folder / place).unlink()

    def listing(self, package: str) -> list[str]:
        return [place for place in self.files if place.startswith(f"{package}/")]

    def dynamic_imports(self) -> DynamicImports:
        """What any of the files may import through calls such as `importlib.import_module`."""
        every = DynamicImports()
        for place, source in self.files.items():
            found = dynamic_imports(place, source, self.files.__contains__, self.listing)
            every.places += found.places
            every.packages += found.packages
            every.roots |= found.roots
        return every

    def meanings(self, references: Iterable[str]) -> dict[str, str]:
        """Return the source of the files that these references use, without comments and formatting."""
        files = reached(references, self.files.__contains__, self.files.__getitem__, self.listing)
        return {place: _normalised(source) for place, source in files.items()}

    def changes_since(self, earlier: "Code", reference: str) -> list[str]:
        """Return the places of the files that may make `reference` behave differently than it did.

        A new file that only a package's scan of its folder imports is another variant, and no change.
        """
        before, now = earlier.meanings([reference]), self.meanings([reference])
        imported = reached([reference], self.files.__contains__, self.files.__getitem__, None)
        edited = [place for place in now if before.get(place) != now[place]]
        deleted = sorted((before.keys() - now.keys()) & set(earlier.dynamic_imports().places))
        return [place for place in edited if place in before or place in imported] + deleted

    def fingerprint(self, reference: str) -> str:
        return hashlib.sha256(json.dumps(self.meanings([reference])).encode()).hexdigest()[:12]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.files, self.origins)).encode()).hexdigest()[:16]

    def packed(self) -> str:
        files = {place: source.decode("latin-1") for place, source in self.files.items()}
        content = json.dumps([self.names, files, self.origins]).encode()
        return base64.b64encode(zlib.compress(content)).decode()

    @classmethod
    def unpacked(cls, packed: str) -> Self:
        names, files, origins = json.loads(zlib.decompress(base64.b64decode(packed)))
        sources = {place: text.encode("latin-1") for place, text in files.items()}
        return cls(names=names, files=sources, origins=origins)


_in_use: list[Code] = []


@contextmanager
def using(code: Code) -> Iterator[None]:
    """Let the registries load the plugins in `code`. Outside such a block, no plugin is ever run."""
    _in_use.append(code)
    try:
        yield
    finally:
        _in_use.pop()


def code_for(reference: str) -> Code | None:
    return next((code for code in reversed(_in_use) if reference in code.names), None)


def _uninstalled_packages(references: Iterable[str]) -> list[Path]:
    """Return the folders of packages on `PYTHONPATH` or installed as editable, which users may edit."""
    roots = []
    for holder, _ in map(split_reference, references):
        top = holder.partition(".")[0]
        if is_python_file(holder) or top in NON_PLUGIN_PACKAGES or top == "__main__" or is_installed(top):
            continue
        if spec := importlib.util.find_spec(top):
            roots.append(Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent)
    return roots


def _python_files(folder: Path, place: str) -> Iterator[str]:
    """Yield the places of the Python files in a folder, and in the folders of Python files below it."""
    for parent, folders, names in os.walk(folder):
        modules = [name for name in names if name.endswith(".py") and not name.startswith(".")]
        # A folder without Python files may hold a dataset, which would take long to list.
        folders[:] = [name for name in folders if modules and name.isidentifier()]
        yield from (Path(place, os.path.relpath(parent, folder), name).as_posix() for name in modules)


@functools.lru_cache(maxsize=1024)
def _normalised(source: bytes) -> str:
    try:
        return ast.unparse(ast.parse(source))
    except (SyntaxError, ValueError):
        return repr(source)
