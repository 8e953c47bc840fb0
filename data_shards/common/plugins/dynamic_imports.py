"""Finds what a plugin's file may import through calls such as `importlib.import_module`.

BasicSR and its like list a folder's files and import each one, to fill a registry. The names are only known
when the code runs, so the whole package belongs to the plugin.
"""

import ast
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from data_shards.common.plugins.places import Exists, folders_above, import_root, module_places, search_path

Listing = Callable[[str], Iterable[str]]
"""Gives the places of the Python files in and below a folder."""

_BY_NAME = ("import_module", "__import__")
_IMPORTERS = (*_BY_NAME, "iter_modules", "walk_packages", "spec_from_file_location")
_MODULE = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"


@dataclass
class DynamicImports:
    places: list[str] = field(default_factory=list)
    """The files that may be imported."""
    packages: list[str] = field(default_factory=list)
    """The folders that may be listed."""
    roots: dict[str, str] = field(default_factory=dict)
    """The folder that holds each top-level module or package that may be imported by name."""


def dynamic_imports(place: str, source: bytes, exists: Exists, listing: Listing) -> DynamicImports:
    found, nodes = DynamicImports(), _nodes(source)
    names = [_written_name(node) for node in nodes if isinstance(node, ast.Call) and _imports(node)]
    for name in filter(None, names):
        if (root := import_root(place, name, (), exists)) is not None:
            found.roots[name.partition(".")[0]] = root
            found.places += module_places(root, name, (), exists)
    if all(names):
        return found
    # A computed name starts with its package, as in f"basicsr.archs.{name}", or is relative to this file.
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    for package in (match[1] for text in texts if (match := re.fullmatch(rf"({_MODULE})\.\S*", text))):
        top = package.partition(".")[0]
        for root in search_path(place, top, exists):
            if any(listing(folder := posixpath.join(root, *package.split(".")))):
                found.roots[top] = root
                found.packages.append(folder)
                break
    if own := _top_package(place, exists):
        found.packages.append(own)
        if not any(place.startswith(posixpath.join(root, top, "")) for top, root in found.roots.items()):
            found.roots[posixpath.basename(own)] = posixpath.dirname(own)
    found.places += [each for folder in dict.fromkeys(found.packages) for each in listing(folder)]
    return found


def _nodes(source: bytes) -> list[ast.AST]:
    if not any(name.encode() in source for name in _IMPORTERS):
        return []
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


def _function_name(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", getattr(call.func, "id", None))


def _imports(call: ast.Call) -> bool:
    return _function_name(call) in _IMPORTERS


def _written_name(call: ast.Call) -> str | None:
    """The module that the call imports, if its whole name is written there."""
    name = getattr(call.args[0], "value", None) if call.args and _function_name(call) in _BY_NAME else None
    return name if isinstance(name, str) and re.fullmatch(_MODULE, name) else None


def _top_package(place: str, exists: Exists) -> str | None:
    packages = list(
        takewhile(lambda folder: folder and exists(f"{folder}/__init__.py"), folders_above(place))
    )
    return packages[-1] if packages else None
