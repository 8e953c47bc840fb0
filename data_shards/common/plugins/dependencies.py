"""Finds the files that a plugin consists of, without running it."""

import ast
import functools
import posixpath
from collections.abc import Callable, Iterable, Iterator

from data_shards.common.plugins.dynamic_imports import Listing, dynamic_imports
from data_shards.common.plugins.places import Exists, entry_place, folders_above, import_root, module_places

_Import = tuple[int, str, list[str]]
"""An import statement's number of leading dots, its module, and the names that it takes from the module."""


def reached(
    references: Iterable[str], exists: Exists, read: Callable[[str], bytes], listing: Listing | None
) -> dict[str, bytes]:
    """Return the source of the referenced files, and of all the user's files that they may import.

    Without a `listing`, only import statements are followed.
    """
    waiting = [entry_place(reference, exists) for reference in references]
    files: dict[str, bytes] = {}
    while waiting:
        if (place := waiting.pop()) is not None and place not in files:
            files[place] = read(place)
            waiting += _imported(place, files[place], exists)
            if listing:
                found = dynamic_imports(place, files[place], exists, listing)
                waiting += [each for each in found.places if exists(each)]
            package = posixpath.dirname(place.removesuffix("/__init__.py"))
            if package and exists(f"{package}/__init__.py"):
                waiting.append(f"{package}/__init__.py")
    return dict(sorted(files.items()))


def _imported(place: str, source: bytes, exists: Exists) -> Iterator[str]:
    for level, module, names in _import_statements(source):
        if level:
            root = dict(enumerate(folders_above(place), 1)).get(level)
        else:
            root = import_root(place, module, names, exists)
        if root is not None:
            yield from module_places(root, module, names, exists)


@functools.lru_cache(maxsize=1024)
def _import_statements(source: bytes) -> list[_Import]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []  # Reported, with its line, when the file is imported.
    statements: list[_Import] = []
    for node in nodes:
        if isinstance(node, ast.Import):
            statements += [(0, alias.name, []) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            statements.append((node.level, node.module or "", [alias.name for alias in node.names]))
    return statements
