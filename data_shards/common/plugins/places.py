"""Finds the files that a plugin consists of, without running it.

A place is a file's path relative to the sweep file's folder, with `..`, `/` and `~` replaced by plain names
so that the file can be copied into a run folder.
"""

import ast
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


def import_root(importer: str, module: str, names: Iterable[str], exists: Exists) -> str | None:
    """The folder in which `from module import names`, in the file at `importer`, finds a plugin file.

    As in Python, a file beside the top package or in the sweep's folder shadows an installed package.
    """
    top = module.partition(".")[0]
    if top in NON_PLUGIN_PACKAGES:
        return None
    folders = list(_folders_above(importer))
    beside = next(folder for folder in folders if not folder or not exists(f"{folder}/__init__.py"))
    for folder in dict.fromkeys([beside, "", *folders]):
        # A folder without `__init__.py` may be only data, so it counts if it holds the very module.
        wanted = [top, module, *(f"{module}.{name}" for name in names)]
        found = any(_module_place(folder, each, exists) for each in wanted)
        if found and (folder in (beside, "") or not is_installed(top)):
            return folder
    return None


def reached(references: Iterable[str], exists: Exists, read: Callable[[str], bytes]) -> dict[str, bytes]:
    """Return the source of the referenced files, and of all the user's files that they import."""
    waiting = [entry_place(reference, exists) for reference in references]
    files: dict[str, bytes] = {}
    while waiting:
        if (place := waiting.pop()) is not None and place not in files:
            files[place] = read(place)
            waiting += _imported(place, files[place], exists)
            package = posixpath.dirname(place.removesuffix("/__init__.py"))
            if package and exists(f"{package}/__init__.py"):
                waiting.append(f"{package}/__init__.py")
    return dict(sorted(files.items()))


def _imported(place: str, source: bytes, exists: Exists) -> Iterator[str | None]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return  # Reported, with its line, when the file is imported.
    for node in nodes:
        if isinstance(node, ast.Import):
            imports = [(alias.name, list[str]()) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports = [(node.module or "", [alias.name for alias in node.names])]
        else:
            continue
        for module, names in imports:
            if level := getattr(node, "level", 0):
                root = dict(enumerate(_folders_above(place), 1)).get(level)
            else:
                root = import_root(place, module, names, exists)
            if root is not None:
                parts = module.split(".") if module else []
                modules = [parts[: end + 1] for end in range(len(parts))] + [[*parts, name] for name in names]
                yield from (_module_place(root, ".".join(each), exists) for each in modules)


def _module_place(folder: str, module: str, exists: Exists) -> str | None:
    stem = posixpath.join(folder, *module.split("."))
    return next(filter(exists, [f"{stem}/__init__.py", f"{stem}.py"]), None)


def _folders_above(place: str) -> Iterator[str]:
    while place:
        yield (place := posixpath.dirname(place))
