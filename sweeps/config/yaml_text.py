"""Parses YAML 1.2 into plain data, and records the line of every field."""

import datetime
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from data_shards.errors import FieldPath, InputError

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 20
_TOO_DEEP = f"values are nested over {MAX_DEPTH} deep, which is the limit."


class YamlError(InputError):
    def __init__(self, message: str, line: int = 1, field: FieldPath = ()) -> None:
        super().__init__(message, field)
        self.line = line


def parse_yaml(text: bytes | str) -> tuple[Any, dict[FieldPath, int]]:
    if len(text) > MAX_BYTES:
        raise YamlError(f"the file is over {MAX_BYTES // 1024} KiB, which is the limit. Is it the right one?")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(text)
        if yaml.version not in (None, (1, 2)):
            raise YamlError("under YAML 1.1, 5:1 is the number 301. Remove the %YAML line.")
        lines: dict[FieldPath, int] = {(): 1}
        for field, line in _fields(root, ()):
            lines[field] = line
            if len(lines) > MAX_VALUES:
                raise YamlError(
                    f"its aliases expand to over {MAX_VALUES:,} values, which is the limit.", line
                )
        return _plain(yaml.load(text)), lines
    except MaxDepthExceededError as error:
        raise YamlError(_TOO_DEEP, error.problem_mark.line + 1) from None
    except MarkedYAMLError as error:
        # The context is where an unclosed bracket or quote began; the problem is only where that showed.
        mark = error.problem_mark or error.context_mark
        began = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        problem = (
            f"this is not valid YAML: {error.problem}{began}. Indent with spaces, and check the brackets."
        )
        if "\N{NO-BREAK SPACE}".encode() in (text.encode() if isinstance(text, str) else text):
            problem += " It holds a no-break space, as text pasted from a web page can: retype it."
        raise YamlError(problem, mark.line + 1) from None
    except (YAMLError, ValueError, TypeError) as error:
        raise YamlError(f"this is not YAML text: {str(error).splitlines()[0]}. Save it as UTF-8.") from None


def _fields(node: Node | None, path: FieldPath) -> Iterator[tuple[FieldPath, int]]:
    if node is not None and len(path) > MAX_DEPTH:
        raise YamlError(_TOO_DEEP, node.start_mark.line + 1)
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield (*path, index), item.start_mark.line + 1
            yield from _fields(item, (*path, index))
    elif isinstance(node, MappingNode):
        seen: dict[str, int] = {}
        for key, value in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in seen:
                raise YamlError(
                    f"this key is also on line {seen[name]}. Keep one of them.", line, (*path, name)
                )
            seen[name] = line
            yield (*path, name), line
            yield from _fields(value, (*path, name))


def _plain(value: Any) -> Any:
    """Convert to JSON's types, so that a sweep reads back from the record unchanged."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, datetime.date) else value
