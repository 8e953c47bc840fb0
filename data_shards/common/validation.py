"""Validates data against a pydantic model, and rewords the errors for the user."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from data_shards.errors import FieldPath, InputError, unknown


def validated[Model: BaseModel](model: type[Model], values: Mapping[str, Any]) -> Model:
    """Return `values` as a `model`, or raise an `InputError` that names the first invalid field."""
    try:
        return model.model_validate(dict(values))
    except ValidationError as failure:
        errors = failure.errors()
    # A misspelt key also shows up as a missing one, and the misspelling is the cause.
    first = min(
        errors, key=lambda e: (e["type"] != "extra_forbidden", -len(e["loc"]), e["type"] != "value_error")
    )
    field = _written_path(first["loc"], values)
    if first["type"] == "extra_forbidden":
        raise unknown("key", field[-1], _sibling_fields(model, first["loc"]), field)
    if first["type"] == "missing":
        raise InputError("this field is required. Add it.", (*field, first["loc"][-1]))
    if first["type"] == "value_error":
        raise InputError(str(first["ctx"]["error"]), field)
    # Each alternative of a union reports its own expectation.
    expected = dict.fromkeys(
        error["msg"].removeprefix("Input should be ").split(" or instance of ")[0]
        for error in errors
        if _written_path(error["loc"], values) == field
    )
    is_expectation = first["msg"].startswith("Input should be ")
    remedy = f"Make it {', or '.join(expected)}" if is_expectation else first["msg"]
    raise InputError(f"{first['input']!r:.80} is not allowed. {remedy}.", field)


def _written_path(location: FieldPath, values: Any) -> FieldPath:
    """The location without the labels that pydantic inserts for the members of a union."""
    path = []
    for part in location:
        held = dict(enumerate(values)) if isinstance(values, list) else values
        if isinstance(held, Mapping) and part in held:
            values = held[part]
            path.append(part)
    return tuple(path)


def _sibling_fields(model: type[BaseModel], location: FieldPath) -> list[str]:
    for part in location[:-1]:
        if part in model.model_fields:
            model = _model_within(model.model_fields[str(part)].annotation) or model
    return list(model.model_fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, getattr(annotation, "__args__", ()))), None)
