"""Augmentation policies: named sets of operations, and their canonical form."""

from collections.abc import Mapping
from typing import Any

from data_shards.augment import OPERATIONS
from data_shards.errors import InputError, inside, unknown

PolicySpec = str | Mapping[str, Any]

DEFAULT_POLICY = "upright"
POLICIES: dict[str, tuple[str, ...]] = {
    "none": (),
    "upright": ("hflip",),
    "flip_rotate": ("hflip", "vflip", "quarter_turns"),
    "flip_rotate_scale": ("hflip", "vflip", "quarter_turns", "scale"),
}


def resolve_policy(spec: PolicySpec) -> dict[str, dict[str, Any]]:
    """Return each active operation with all its options, so that equal policies compare equal.

    `spec` is a policy's name, or operations to add to its `policy` key (by default `none`). A bare number
    is an operation's probability: `{policy: upright, vflip: 0.5, rotate: {p: 0.3, degrees: 10}}`.
    """
    if not isinstance(spec, str | Mapping):
        raise InputError(
            f"{spec!r} is not a policy. Give a name, such as upright, or operations: {{hflip: 0.5}}."
        )
    changes = {"policy": spec} if isinstance(spec, str) else dict(spec)
    policy = changes.pop("policy", "none")
    if not isinstance(policy, str) or policy not in POLICIES:
        raise unknown("augmentation policy", policy, POLICIES, () if isinstance(spec, str) else ("policy",))
    operations: dict[str, Any] = {name: {} for name in POLICIES[policy]} | changes
    resolved = {name: _resolve_operation(name, options) for name, options in operations.items()}
    return {name: resolved[name] for name in sorted(resolved) if resolved[name]["p"] > 0}


def _resolve_operation(name: str, options: Any) -> dict[str, Any]:
    with inside(name):
        if name not in OPERATIONS:
            raise unknown(OPERATIONS.kind, name, ["policy", *OPERATIONS.names()])
        if isinstance(options, Mapping):
            return OPERATIONS.resolve(name, options)
        try:
            return OPERATIONS.resolve(name, {"p": options})
        except InputError as error:  # The user wrote no `p` to point at.
            raise InputError(str(error)) from None
