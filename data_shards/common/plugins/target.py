"""Imports one plugin class or function, and reports its errors with the user's file and line."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from data_shards.common.plugins.code import Code
from data_shards.common.plugins.importing import import_place, importer_of, package_name
from data_shards.common.plugins.places import entry_place
from data_shards.common.plugins.references import is_python_file, split_reference
from data_shards.errors import InputError, unknown


class PluginError(InputError, RuntimeError):
    """A plugin failed. It is also a `RuntimeError`, like torch's error for an input of a wrong shape."""


class Target:
    def __init__(self, reference: str, code: Code) -> None:
        """Import the plugin that `reference` names from the snapshot `code`."""
        self.reference, self.code = reference, code
        holder, self.name = split_reference(reference)
        self._files = set(code.origins.values())
        self.definition = holder
        """The file and line to report if the traceback has no frame in the user's files."""
        place = entry_place(reference, code.files.__contains__)
        if not self.name:
            raise InputError(f"name the class or function to use, as in {holder}:MyName.")
        if place is None and is_python_file(holder):
            raise InputError(
                f"there is no file {holder}. Paths are relative to the sweep file, and on the command line "
                "to the working folder."
            )
        if holder == "__main__":
            raise InputError("workers cannot import a script or a notebook. Move it to a file: my.py:MyName.")
        with self.blamed("while it was imported"):
            module = import_place(code, place) if place else importlib.import_module(holder)
        found = getattr(module, self.name, None)
        if not callable(found):
            defined = (name for name, each in vars(module).items() if _is_defined_in(each, module.__name__))
            raise unknown(f"class or function of {holder}", self.name, defined)
        # An installed package often only re-exports the class from the file that defines it.
        self._files |= {str(getattr(each, "__file__", None)) for each in (module, inspect.getmodule(found))}
        self.callable: Callable[..., Any] = found
        self.definition = self.line_of(found)

    def line_of(self, defined: Any) -> str:
        """Return the file and line that define a class or function, if it is in the user's files."""
        with suppress(TypeError, OSError):
            defined = inspect.unwrap(defined)
            if (file := importer_of(self.code).copy.origin(inspect.getfile(defined))) in self._files:
                return f"{file}:{inspect.getsourcelines(defined)[1]}"
        return self.definition

    def fault(self, what: str, function: Any = None) -> PluginError:
        return PluginError(f"{self.line_of(function)}: {self.name} {what}")

    @contextmanager
    def blamed(self, doing: str, function: Any = None) -> Iterator[None]:
        """Run a plugin's code: its errors become `PluginError`, and its prints stay out of JSON output."""
        try:
            with redirect_stdout(sys.stderr), importer_of(self.code).own_names:
                yield
        except (PluginError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if type(error).__name__ == "OutOfMemoryError":
                raise
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f"{frame.filename}:{frame.lineno}" for frame in frames if frame.filename in self._files]
            cause = str(error)
            if isinstance(error, SyntaxError) and error.filename in self._files:
                lines, cause = [f"{error.filename}:{error.lineno}"], error.msg
            cause = " ".join(cause.replace(f"{package_name(self.code)}.", "").split()).rstrip(".")
            place = lines[-1] if lines else self.line_of(function)
            callers = [line for line in dict.fromkeys(reversed(lines)) if line != place][:3]
            trail = f" (called from {', '.join(callers)})" if callers else ""
            message = f"{place}: {self.name} raised {type(error).__name__} {doing}{trail}: {cause:.600}."
            raise PluginError(message) from error


def _is_defined_in(value: object, module: str) -> bool:
    return (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__ == module
