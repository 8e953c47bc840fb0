"""A user's training state, as data that loads without running code."""

import copy
import random
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from lightning_modules.hardware.devices import random_state, restore_random_state

IN_MEMORY = "hazesweep-checkpoint"
"""The path under which Lightning saves to, and loads from, `CheckpointInMemory`."""
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.Size, torch.dtype, torch.device)


class UnsavableError(TypeError):
    """A checkpoint holds an object that only running its code could restore."""


class CheckpointInMemory:
    """A mixin for TorchCheckpointIO. Lightning's checkpoint becomes a part of ours, and is not a file."""

    held: dict[str, Any] | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: object, *more: Any, **options: Any) -> None:
        if path == IN_MEMORY:
            self.held = checkpoint
        else:
            super().save_checkpoint(checkpoint, path, *more, **options)  # type: ignore[misc]

    def load_checkpoint(self, *_: object, **__: object) -> dict[str, Any] | None:
        return self.take()

    def take(self) -> dict[str, Any] | None:
        held, self.held = self.held, None
        return held


def plain(value: Any, path: str) -> Any:
    """Return `value` as what `torch.load(weights_only=True)` reads. `path` names it in an error."""
    if type(value) in _PLAIN or torch.is_tensor(value):
        return value
    if isinstance(value, np.number | np.bool_):  # A schedule that uses NumPy makes such rates.
        return value.item()
    if type(value) in (list, tuple, set):
        return type(value)(plain(each, f"{path}[{index}]") for index, each in enumerate(value))
    if type(value) not in (dict, OrderedDict, Counter):
        raise UnsavableError(
            f"{path} is a {type(value).__name__}, which cannot be loaded without running code. Save only "
            "tensors, numbers, text, lists and dicts, in `state_dict` and `on_save_checkpoint`."
        )
    converted = copy.copy(value)  # A state dict has its layers' versions as an attribute.
    converted.clear()
    for key, each in value.items():
        converted[plain(key, f"a key of {path}")] = plain(each, f"{path}[{key!r}]")
    return converted


def seed_generators(seed: int) -> None:
    """Seed the generators that Lightning's `seed_everything` seeds, without its environment variable."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def generator_states(device: torch.device) -> dict[str, Any]:
    kind, keys, *rest = np.random.get_state()
    numpy = [kind, torch.from_numpy(np.asarray(keys, np.int64)), *rest]
    return {"torch": random_state(device), "python": random.getstate(), "numpy": numpy}


def restore_generators(states: Mapping[str, Any], device: torch.device) -> None:
    kind, keys, *rest = states["numpy"]
    restore_random_state(states["torch"], device)
    random.setstate(states["python"])
    np.random.set_state((kind, keys.numpy().astype(np.uint32), *rest))


@contextmanager
def keeping_generators(device: torch.device) -> Iterator[None]:
    states = generator_states(device)
    try:
        yield
    finally:
        restore_generators(states, device)
