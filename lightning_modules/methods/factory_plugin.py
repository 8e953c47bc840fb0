"""The adapter of a plugin whose first argument is not an option: an optimiser's or a schedule's."""

import inspect
from collections.abc import Mapping
from typing import Any

from data_shards.common.plugins.adapter import Adapter
from data_shards.common.plugins.arguments import Arguments
from data_shards.common.plugins.target import Target


class FactoryPlugin(Adapter):
    @classmethod
    def of(cls, target: Target) -> type[Adapter]:
        arguments = Arguments(target.callable, 1, cls.reserved)
        return type(target.name, (cls,), {"target": target, "arguments": arguments})

    @classmethod
    def call(cls, first: object, options: Mapping[str, Any], **supplied: Any) -> Any:
        values = cls.arguments.values(options)
        with cls.target.blamed("while it was built"):
            return cls.target.callable(first, **values, **supplied)

    @staticmethod
    def is_required(argument: inspect.Parameter) -> bool:
        is_variadic = argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        return argument.default is argument.empty and not is_variadic
