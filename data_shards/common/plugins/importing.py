"""Importing own code under a private package.

A user's `utils.py` then shadows nothing, and two versions of one file can live in one process.
"""

import builtins
import importlib
import importlib.util
import linecache
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import PurePosixPath
from types import ModuleType

from data_shards.common.plugins.code import Code
from data_shards.common.plugins.places import import_root


def import_place(code: Code, place: str) -> ModuleType:
    package = package_name(code)
    if package not in sys.modules:
        sys.meta_path.insert(0, _Importer(code))
    return importlib.import_module(_module_name(package, place))


def package_name(code: Code) -> str:
    return f"_own_{code.digest}"


def _module_name(package: str, place: str) -> str:
    parts = PurePosixPath(place.removesuffix("/__init__.py").removesuffix(".py")).parts
    return ".".join([package, *(part.replace(".", "_dot_") for part in parts)])


class _Importer(MetaPathFinder, Loader):
    def __init__(self, code: Code) -> None:
        self._code, self._package = code, package_name(code)
        self._places = {_module_name(self._package, place): place for place in code.files}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != self._package:
            return None
        holds_modules = any(other.startswith(f"{name}.") for other in self._places)
        if name not in self._places and not holds_modules:
            return None
        is_package = holds_modules or self._places[name].endswith("/__init__.py")
        return ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        if (place := self._places.get(module.__name__)) is None:
            return
        source, origin = self._code.files[place], self._code.origins[place]

        def import_own_first(
            name: str,
            globals: Mapping[str, object] | None = None,
            locals: Mapping[str, object] | None = None,
            fromlist: Sequence[str] | None = (),
            level: int = 0,
        ) -> ModuleType:
            root = None if level else import_root(place, name, fromlist or (), self._code.files.__contains__)
            if root is None:
                return builtins.__import__(name, globals, locals, fromlist or (), level)
            parent = _module_name(self._package, root)
            imported = builtins.__import__(f"{parent}.{name}", fromlist=fromlist or ())
            return imported if fromlist else sys.modules[f"{parent}.{name.partition('.')[0]}"]

        compiled = compile(source, origin, "exec", dont_inherit=True)
        # So that tracebacks and TorchScript read these lines, whatever the file now holds.
        lines = importlib.util.decode_source(source).splitlines(keepends=True)
        linecache.cache[origin] = (len(source), None, lines, origin)
        vars(module).update(__file__=origin, __builtins__={**vars(builtins), "__import__": import_own_first})
        exec(compiled, vars(module))
