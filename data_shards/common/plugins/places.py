"""Finds the file that a reference or an import leads to.

A place is a file's path relative to the sweep file's folder, with `..`, `/` and `~` replaced by plain names
so that the file can be copied into a run folder.
"""

import os
import posixpath
import site
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath

from data_shards.common.plugins.references import is_python_file, split_reference

Exists = Callable[[str], bool]

_SPELLINGS = {"..": "_up_", "/": "_root_", "~": "_home_"}
NON_PLUGIN_PACKAGES = {*sys.stdlib_module_names, "cluster", "data_shards", "lightning_modules", "sweeps"}


def place_of(file: str) -> str:
    parts = PurePosixPath(os.path.normpath(file)).parts
    return "/".join(_SPELLINGS.get(part, part) for part in parts)


def path_of(place: str, folder: Path) -> Path:
    meanings = {spelling: os.path.expanduser(part) for part, spelling in _SPELLINGS.items()}  # noqa: PTH111
    return Path(os.path.normpath(folder.joinpath(*(meanings.get(part, part) for part in place.split("/")))))


def is_installed(package: str) -> bool:
    return PathFinder.find_spec(package, [*site.getsitepackages(), site.getusersitepackages()]) is not None


def entry_place(reference: str, exists: Exists) -> str | None:
    """Return the place of a reference's file, or None if it is missing or in an installed package."""
    holder, _ = split_reference(reference)
    if is_python_file(holder):
        return place_of(holder) if exists(place_of(holder)) else None
    return None if holder.partition(".")[0] in NON_PLUGIN_PACKAGES else _module_place("", holder, exists)


def search_path(importer: str, top: str, exists: Exists) -> Iterator[str]:
    """The folders in which the file at `importer` looks for the top-level module or package `top`.

    As in Python, a file beside the top package or in the sweep's folder shadows an installed package.
    """
    if top in NON_PLUGIN_PACKAGES:
        return
    folders = list(folders_above(importer))
    beside = next(folder for folder in folders if not folder or not exists(f"{folder}/__init__.py"))
    yield from dict.fromkeys([beside, ""])
    if not is_installed(top):
        yield from (folder for folder in folders if folder not in (beside, ""))


def import_root(importer: str, module: str, names: Iterable[str], exists: Exists) -> str | None:
    """The folder in which `from module import names`, in the file at `importer`, finds a plugin file."""
    top = module.partition(".")[0]
    # A folder without `__init__.py` may be only data, so it counts if it holds the very module.
    wanted = [top, module, *(f"{module}.{name}" for name in names)]
    folders = search_path(importer, top, exists)
    return next((root for root in folders if any(_module_place(root, each, exists) for each in wanted)), None)


def module_places(root: str, module: str, names: Iterable[str], exists: Exists) -> Iterator[str]:
    """The files below `root` that `from module import names` runs."""
    parts = module.split(".") if module else []
    modules = [parts[: end + 1] for end in range(len(parts))] + [[*parts, name] for name in names]
    return filter(None, (_module_place(root, ".".join(each), exists) for each in modules))


def _module_place(folder: str, module: str, exists: Exists) -> str | None:
    stem = posixpath.join(folder, *module.split("."))
    return next(filter(exists, [f"{stem}/__init__.py", f"{stem}.py"]), None)


def folders_above(place: str) -> Iterator[str]:
    while place:
        yield (place := posixpath.dirname(place))
