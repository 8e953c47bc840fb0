"""How own code is named."""

import re
from collections.abc import Iterator, Mapping

_FILE = r"[^\n\0]+\.(?i:py)(?::\w*)?"
_IMPORT_PATH = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*[.:][^\W\d]\w*"


def is_reference(name: object) -> bool:
    """No built-in name holds a dot or a colon."""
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
    """Every key and value of some plain data that could name own code."""
    if isinstance(data, Mapping):
        data = list(data.items())
    if isinstance(data, list | tuple):
        for item in data:
            yield from references_in(item)
    elif is_reference(data):
        yield str(data)


def plugin_models(description: Mapping[str, object]) -> Iterator[str]:
    """The own code in a resolved model, its experts and its enhancers."""
    if is_reference(name := description.get("name")):
        yield str(name)
    for key, option in description.items():
        # An own model's arguments are only data, whatever they look like.
        if isinstance(option, Mapping) and (not is_reference(name) or key in ("before", "after")):
            yield from plugin_models(option)
