"""Checks a plugin's options against its signature."""

import inspect
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from data_shards.errors import InputError, unknown

_NOT_PLAIN = object()


class Arguments:
    """A plugin's parameters. They may lack annotations, and have non-JSON defaults such as `nn.ReLU`."""

    def __init__(
        self, target: Callable[..., Any], inputs: int, reserved: Collection[str], others: Collection[str] = ()
    ) -> None:
        """The first `inputs` parameters of `target`, and those named in `reserved`, are not options.

        `others` are options that are handled elsewhere. They are only suggested for a misspelt name.
        """
        self._others = others
        self._name = getattr(target, "__name__", type(target).__name__)
        function = target.__init__ if inspect.isclass(target) else target
        self._namespace = getattr(inspect.unwrap(function), "__globals__", {})
        # `nn.Module.__init__` declares *args and **kwargs, but accepts none.
        is_bare = getattr(function, "__qualname__", "") in ("Module.__init__", "object.__init__")
        parameters = [] if is_bare else parameters_of(target)[inputs:]
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = (each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
        self.parameters = {each.name: each for each in named if each.name not in reserved}

    def resolve(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options as JSON data, with every default that JSON can represent filled in."""
        self.values(options)
        defaults = {name: _plain(each.default) for name, each in self.parameters.items()}
        written = {name: value for name, value in options.items() if not self._is_default(name, value)}
        return {name: value for name, value in defaults.items() if value is not _NOT_PLAIN} | written

    def values(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Check the options, and convert them to the keyword arguments of a call."""
        for name in options:
            if name not in self.parameters and not self._takes_any:
                known = dict.fromkeys([*self.parameters, *self._others])
                raise unknown(f"{self._name} argument", name, known, (name,))
        for name, parameter in self.parameters.items():
            if parameter.default is parameter.empty and name not in options:
                raise InputError(f"{self._name} has no default for this argument. Add it.", (name,))
        given = {name: value for name, value in options.items() if not self._is_default(name, value)}
        return {name: self._converted(name, value) for name, value in given.items()}

    def _is_default(self, name: str, value: Any) -> bool:
        if name not in self.parameters:
            return False
        default = _plain(self.parameters[name].default)
        return type(default) is type(value) and bool(default == value)

    def _converted(self, name: str, value: Any) -> Any:
        if _plain(value) is _NOT_PLAIN:
            raise InputError(f"{value!r:.80} is not allowed. Give finite numbers, text or lists.", (name,))
        parameter = self.parameters.get(name)
        if parameter is None or (adapter := self._adapter(parameter.annotation)) is None:
            is_tuple = parameter and isinstance(parameter.default, tuple) and isinstance(value, list)
            return tuple(value) if is_tuple else value
        try:
            # As JSON, so that a list may stand for a tuple, and text for a path or an enum.
            return adapter.validate_json(json.dumps(value), strict=True)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(
                f"{value!r:.80} does not fit `{parameter}` in {self._name}. {cause}.", (name,)
            ) from None

    def _adapter(self, annotation: Any) -> TypeAdapter[Any] | None:
        """Return a validator for the annotation, or None if it cannot be checked."""
        with suppress(NameError, AttributeError, SyntaxError, TypeError, PydanticUserError):
            hint = eval(annotation, self._namespace) if isinstance(annotation, str) else annotation
            return None if hint is inspect.Parameter.empty else TypeAdapter(hint)
        return None


def parameters_of(target: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(target).parameters.values())
    except ValueError:  # Functions written in C have no signature.
        return []


def _plain(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return _NOT_PLAIN
