"""Lets a plugin's package be imported by its own name, as in `importlib.import_module("kit.archs")`."""

import importlib
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class OwnNames(MetaPathFinder, Loader):
    """Inside a `with` block, the packages' own names are aliases of their private ones.

    Outside it they mean what they did before, so a package called `datasets` hides nothing from other code.
    `parents` gives the private parent of each top-level name, and `private` all the snapshot's module names.
    """

    def __init__(self, parents: Mapping[str, str], private: Collection[str]) -> None:
        self._tops = list(parents)
        self._private = {
            name.removeprefix(f"{parent}."): name
            for top, parent in parents.items()
            for name in private
            if f"{name}.".startswith(f"{parent}.{top}.")
        }
        self._hidden: dict[str, ModuleType] = {}
        # Blocks nest, and metrics run in threads.
        self._lock, self._depth = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1 and self._tops:
                others = list(sys.modules) if any(top in sys.modules for top in self._tops) else []
                hidden = (name for name in others if name.partition(".")[0] in self._tops)
                self._hidden = {name: sys.modules.pop(name) for name in hidden}
                loaded = ((own, sys.modules.get(private)) for own, private in self._private.items())
                sys.modules.update({own: module for own, module in loaded if module})
                sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0 and self._tops:
                sys.meta_path.remove(self)
                for name in self._private:
                    sys.modules.pop(name, None)
                sys.modules.update(self._hidden)

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """Give a module its own name before its code runs, as Python does for circular imports."""
        names = [own for own, private in self._private.items() if private == module.__name__]
        with self:
            sys.modules.update(dict.fromkeys(names, module))
            try:
                yield
            except BaseException:
                for name in names:
                    sys.modules.pop(name, None)
                raise

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._private else None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever is in `sys.modules` afterwards.
        sys.modules[module.__name__] = importlib.import_module(self._private[module.__name__])
