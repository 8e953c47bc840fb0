"""Components built by name from plain options: networks, losses, metrics and augmentations."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, cast, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model

from data_shards.common.plugins.adapter import Adapter
from data_shards.common.plugins.code import code_for
from data_shards.common.plugins.references import is_reference
from data_shards.common.plugins.target import Target
from data_shards.common.validation import validated
from data_shards.errors import InputError, unknown


class Registry[Component]:
    """Classes by name. A class's options are its annotated constructor arguments.

    Every module of `package` is imported on first use, so a new component is one file and one decorator.
    A plugin reference is accepted only inside `using(code)`.
    """

    def __init__(self, kind: str, package: str) -> None:
        self.kind = kind
        self._package = package
        self._classes: dict[str, type[Component]] = {}
        self._imported = False
        self._adapter = Adapter
        self._adapted: dict[tuple[str, str], Any] = {}

    def register[Class: type](self, name: str) -> Callable[[Class], Class]:
        """Return a class decorator that registers a component under `name`."""

        def add(component: Class) -> Class:
            self._classes[name] = component
            return component

        return add

    def adapts_plugins[Class: type](self, adapter: Class) -> Class:
        assert issubclass(adapter, Adapter)
        self._adapter = adapter
        return adapter

    def __contains__(self, name: object) -> bool:
        """Return whether `name` is a built-in component or has the form of a plugin reference."""
        return name in self.names() or is_reference(name)

    def names(self) -> list[str]:
        if not self._imported:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._imported = True
        return sorted(self._classes)

    def __getitem__(self, name: str) -> type[Component]:
        if name not in self:
            raise unknown(self.kind, name, self.names())
        return self._plugin(name) if is_reference(name) else self._classes[name]

    def option_names(self, name: str) -> list[str]:
        return list(
            self._plugin(name).option_names() if is_reference(name) else self._options(name).model_fields
        )

    def resolve(self, name: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """Validate the `options` of the component `name`, and return them with the defaults filled in."""
        if is_reference(name):
            return dict(self._plugin(name).resolve(options))
        return self._validated(name, options).model_dump(mode="json")

    def build(self, name: str, options: Mapping[str, Any] | None = None) -> Component:
        """Construct the component or plugin `name` with these `options`."""
        if is_reference(name):
            return cast(Component, self._plugin(name)(self.resolve(name, options or {})))
        return self[name](**dict(self._validated(name, options or {})))

    def _plugin(self, reference: str) -> Any:
        self.names()
        if (code := code_for(reference)) is None:
            raise InputError(
                f"the {self.kind} {reference!r:.200} is a plugin that you did not name, so it was not run."
            )
        if (key := (reference, code.digest)) not in self._adapted:
            self._adapted[key] = self._adapter.of(Target(reference, code))
        return self._adapted[key]

    def _validated(self, name: str, options: Mapping[str, Any]) -> BaseModel:
        for option in options:
            if option not in self.option_names(name):
                raise unknown(f"{name} option", option, self.option_names(name), (option,))
        return validated(self._options(name), options)

    def _options(self, name: str) -> type[BaseModel]:
        component: Any = self[name]
        return _options_model(component)


@functools.cache
def _options_model(component: Any) -> type[BaseModel]:
    hints = get_type_hints(component.__init__, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(component).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, validate_default=True)
    return create_model(component.__name__, __config__=config, **fields)
