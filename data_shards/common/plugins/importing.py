"""Importing plugins under a private package name.

A user's `utils.py` then shadows nothing, and two versions of one file can live in one process.
"""

import ast
import importlib
import importlib.util
import linecache
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import PurePosixPath
from types import ModuleType

from data_shards.common.plugins.code import Code
from data_shards.common.plugins.own_names import OwnNames
from data_shards.common.plugins.package_copy import PackageCopy
from data_shards.common.plugins.places import folders_above, import_root

_importers: dict[str, "Importer"] = {}


def import_place(code: Code, place: str) -> ModuleType:
    with importer_of(code).own_names:
        return importlib.import_module(_module_name(package_name(code), place))


def importer_of(code: Code) -> "Importer":
    if code.digest not in _importers:
        _importers[code.digest] = Importer(code)
        sys.meta_path.insert(0, _importers[code.digest])
    return _importers[code.digest]


def package_name(code: Code) -> str:
    return f"_own_{code.digest}"


def _module_name(package: str, place: str) -> str:
    parts = PurePosixPath(place.removesuffix("/__init__.py").removesuffix(".py")).parts
    return ".".join([package, *(part.replace(".", "_dot_") for part in parts)])


class Importer(MetaPathFinder, Loader):
    def __init__(self, code: Code) -> None:
        self._code, self._package = code, package_name(code)
        self._places = {_module_name(self._package, place): place for place in code.files}
        self._folders = {
            _module_name(self._package, folder): folder
            for place in code.files
            for folder in folders_above(place)
        }
        dynamic = code.dynamic_imports()
        self.copy = PackageCopy(code, dynamic.packages)
        parents = {top: _module_name(self._package, root) for top, root in dynamic.roots.items()}
        self.own_names = OwnNames(parents, {*self._places, *self._folders})

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._places and name not in self._folders:
            return None
        spec = ModuleSpec(name, self, is_package=name in self._folders)
        if name in self._folders and (folder := self.copy.path(self._folders[name])):
            spec.submodule_search_locations = [folder]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        with self.own_names.importing(module):
            if (place := self._places.get(module.__name__)) is not None:
                self._run(place, module)

    def _run(self, place: str, module: ModuleType) -> None:
        source, origin = self._code.files[place], self._code.origins[place]
        tree = _LocalImports(self._code, place).visit(ast.parse(source, origin))
        compiled = compile(ast.fix_missing_locations(tree), origin, "exec", dont_inherit=True)
        # Tracebacks and TorchScript must read these lines, even if the file has been edited since.
        lines = importlib.util.decode_source(source).splitlines(keepends=True)
        linecache.cache[origin] = (len(source), None, lines, origin)
        module.__file__ = self.copy.path(place) or origin
        exec(compiled, vars(module))


class _LocalImports(ast.NodeTransformer):
    """Rewrites a plugin file's imports of the user's other files so that they name the private package."""

    def __init__(self, code: Code, place: str) -> None:
        self._code, self._place = code, place

    def _parent(self, module: str, names: Sequence[str] = ()) -> str | None:
        root = import_root(self._place, module, names, self._code.files.__contains__)
        return None if root is None else _module_name(package_name(self._code), root)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.ImportFrom:
        names = [alias.name for alias in node.names]
        if node.module and not node.level and (parent := self._parent(node.module, names)):
            node.module = f"{parent}.{node.module}"
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            if parent := self._parent(alias.name):
                # `import a.b` loads a.b and then binds a, while `import a.b as c` binds a.b.
                top = alias.name.partition(".")[0]
                for module in [alias.name] if alias.asname else [alias.name, top]:
                    load = f"__import__('importlib').import_module({f'{parent}.{module}'!r})"
                    statements += ast.parse(f"{alias.asname or top} = {load}").body
            else:
                statements.append(ast.Import([alias]))
        for part in (part for statement in statements for part in ast.walk(statement)):
            ast.copy_location(part, node)
        return statements
