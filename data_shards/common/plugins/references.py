"""Parses plugin references, such as `my_file.py:MyNet` and `my_package.nets.MyNet`."""

import re
from collections.abc import Iterator, Mapping

_FILE = r"[^\n\0]+\.(?i:py)(?::\w*)?"
_IMPORT_PATH = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*[.:][^\W\d]\w*"


def is_reference(name: object) -> bool:
    """Return whether `name` refers to a plugin. No built-in name contains a dot or a colon."""
    return isinstance(name, str) and re.fullmatch(f"{_FILE}|{_IMPORT_PATH}", name) is not None


def is_python_file(name: str) -> bool:
    return name.lower().endswith(".py")


def split_reference(reference: str) -> tuple[str, str]:
    """The file or module, and the name in it."""
    if is_python_file(reference):
        return reference, ""
    holder, _, name = reference.rpartition(":" if ":" in reference else ".")
    return holder, name


def references_in(data: object) -> Iterator[str]:
    """Yield every key and value in nested `data` that looks like a plugin reference."""
    if isinstance(data, Mapping):
        data = list(data.items())
    if isinstance(data, list | tuple):
        for item in data:
            yield from references_in(item)
    elif is_reference(data):
        yield str(data)


def plugin_models(description: Mapping[str, object]) -> Iterator[str]:
    """Yield the plugin references in a resolved model, including its experts and enhancers."""
    if is_reference(name := description.get("name")):
        yield str(name)
    for key, option in description.items():
        # A plugin's arguments are only data, even if they look like references.
        if isinstance(option, Mapping) and (not is_reference(name) or key in ("before", "after")):
            yield from plugin_models(option)
