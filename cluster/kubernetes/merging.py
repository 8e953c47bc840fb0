"""Merging a profile's fragment of a pod spec into ours."""

from collections.abc import Mapping
from typing import Any

# The field that identifies an item in each of these lists.
_IDENTIFIED_BY = {"env": "name", "volumes": "name", "volumeMounts": "mountPath", "imagePullSecrets": "name"}


def merged(ours: Mapping[str, Any], fragment: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge by key, and null removes a key. A list gains items, which replace their namesakes."""
    result = dict(ours)
    for key, value in fragment.items():
        held = result.get(key)
        if value is None:
            result.pop(key, None)
        elif key == "containers":
            # Our pods have one container, and the profile allows no other.
            result[key] = [merged(result[key][0], value[0])]
        elif isinstance(value, dict):
            result[key] = merged(held if isinstance(held, dict) else {}, value)
        elif isinstance(value, list) and isinstance(held, list):
            replaced = [_identity(key, item) for item in value]
            result[key] = [item for item in held if _identity(key, item) not in replaced] + value
        else:
            result[key] = value
    return result


def _identity(key: str, item: object) -> object:
    return item.get(_IDENTIFIED_BY[key]) if key in _IDENTIFIED_BY and isinstance(item, dict) else item
