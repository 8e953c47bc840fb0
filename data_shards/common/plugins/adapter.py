"""Wraps a plugin so that it can be used like a built-in component."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from data_shards.common.plugins.arguments import Arguments, parameters_of
from data_shards.common.plugins.target import Target
from data_shards.common.validation import validated


class Adapter:
    """A registry makes one subclass for each plugin, and passes its constructor a mapping of options."""

    class Extras(BaseModel):
        """Options that the adapter handles and does not pass to the plugin."""

        model_config = ConfigDict(strict=True, allow_inf_nan=False)

    class Optionals(BaseModel):
        """Like `Extras`, but stored only when set, and left to a plugin that has an argument of the name.

        A new one therefore changes neither the job ids nor the arguments of plugins that do not use it.
        """

        model_config = ConfigDict(strict=True, allow_inf_nan=False)

    target: ClassVar[Target]
    arguments: ClassVar[Arguments]
    inputs: ClassVar[int] = 2
    """How many images a plugin function takes before its options. With 0, the function is a factory."""
    reserved: ClassVar[tuple[str, ...]] = ()
    """Arguments that a sweep file cannot set."""

    @classmethod
    def of(cls, target: Target) -> type["Adapter"]:
        inputs = 0 if inspect.isclass(target.callable) else cls.inputs
        handled = [*cls.Extras.model_fields, *cls.Optionals.model_fields]
        arguments = Arguments(target.callable, inputs, [*cls.reserved, *cls.Extras.model_fields], handled)
        return type(target.name, (cls,), {"target": target, "arguments": arguments})

    @classmethod
    def option_names(cls) -> list[str]:
        return [*cls.arguments.parameters, *cls.Extras.model_fields, *cls.optional_names()]

    @classmethod
    def optional_names(cls) -> list[str]:
        return [name for name in cls.Optionals.model_fields if name not in cls.arguments.parameters]

    @classmethod
    def resolve(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **cls.arguments.resolve(cls._forwarded(options)),
            **validated(cls.Extras, options).model_dump(),
            **cls.optionals(options).model_dump(mode="json", exclude_defaults=True),
        }

    @classmethod
    def optionals(cls, options: Mapping[str, Any]) -> Any:
        """Return the `Optionals` among the options."""
        names = cls.optional_names()
        return validated(cls.Optionals, {name: options[name] for name in names if name in options})

    @classmethod
    def instance(cls, options: Mapping[str, Any]) -> Any:
        """Instantiate a plugin class or factory, or bind the options to a plugin function."""
        values = cls.arguments.values(cls._forwarded(options))
        if cls.inputs and not inspect.isclass(cls.target.callable):
            return functools.partial(cls.target.callable, **values)
        with cls.target.blamed("while it was built"):
            return cls.target.callable(**values)

    @classmethod
    def _forwarded(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        handled = {*cls.Extras.model_fields, *cls.optional_names()}
        return {name: value for name, value in options.items() if name not in handled}


def called_function(instance: Any) -> Callable[..., Any]:
    """Return the plugin's function that runs when `instance` is called."""
    if isinstance(instance, functools.partial):
        return instance.func
    function: Callable[..., Any] = getattr(instance, "forward", None) or type(instance).__call__
    return function


def takes(instance: Any, argument: str) -> bool:
    return any(each.name == argument for each in parameters_of(called_function(instance)))


def described(value: Any) -> str:
    """Describe the type and shape of a plugin's return value, for an error message."""
    if hasattr(value, "shape"):
        return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape)}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} ({', '.join(map(described, value[:4]))})"
    if isinstance(value, Mapping):
        items = (f"{key}: {described(item)}" for key, item in list(value.items())[:4])
        return f"a {type(value).__name__} ({', '.join(items)})"
    return "None" if value is None else f"a {type(value).__name__}"
