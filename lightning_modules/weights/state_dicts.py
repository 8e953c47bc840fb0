"""Finding the state dicts in a checkpoint that someone else's training script saved."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

_AVERAGED_WORDS = {"ema", "swa", "avg", "average", "averaged", "shadow"}
_NETWORK_WORDS = {"model", "net", "network", "generator", "netg"}
# What AveragedModel, ema-pytorch and their like keep beside the weights.
_COUNTERS = {"n_averaged", "num_updates", "decay", "initted", "step", "steps"}
# Lightning moves its SWA weights into `state_dict` itself, once their batch norm statistics are right.
_NOT_WEIGHTS = re.compile(r"optim|scheduler|scaler|averaging_state|StochasticWeightAveraging", re.IGNORECASE)
_MAX_DEPTH = 3


class StateDict(NamedTuple):
    key: str
    """Where it is in the file, such as `params_ema` or `state_dict/net`. Empty for the whole file."""
    tensors: dict[str, Tensor]

    @property
    def is_averaged(self) -> bool:
        return bool(_words(self.key) & _AVERAGED_WORDS) and "online" not in _words(self.key)

    def is_inside(self, other: "StateDict") -> bool:
        return not other.key or self.key.startswith(f"{other.key}/")


def find_state_dicts(content: object) -> list[StateDict]:
    """Every group of tensors in a loaded file that could be a network's weights."""
    if not isinstance(content, Mapping):
        return []
    # A LightningModule may give its network any name, and keep a loss's network beside it.
    any_prefix = "pytorch-lightning_version" in content
    groups = (group for found in _nested(content, ()) for group in (found, *_by_prefix(found, any_prefix)))
    return [group for group in groups if group.tensors]


def raw_weights_key(content: object) -> str | None:
    """The key of the raw weights, in the formats that save the averaged ones under `state_dict`."""
    if not isinstance(content, Mapping):
        return None
    if "current_model_state" in content:  # Lightning's WeightAveraging
        return "current_model_state"
    swapped = content.get("ema_state_dict")  # MMEngine's EMAHook
    is_swapped = "meta" in content and isinstance(swapped, Mapping) and "steps" in swapped
    return "ema_state_dict" if is_swapped else None


def _nested(content: Mapping[Any, Any], keys: tuple[str, ...]) -> Iterator[StateDict]:
    if all(map(torch.is_tensor, content.values())):
        yield _state_dict("/".join(keys), {str(name): tensor for name, tensor in content.items()})
        return
    for key, value in content.items() if len(keys) < _MAX_DEPTH else ():
        if key == "shadow_params" and isinstance(value, list):  # torch-ema and diffusers keep no names.
            value = dict(enumerate(value))
        if isinstance(value, Mapping) and not _NOT_WEIGHTS.search(str(key)):
            yield from _nested(value, (*keys, str(key)))


def _by_prefix(found: StateDict, any_prefix: bool, depth: int = 2) -> Iterator[StateDict]:
    """The parts of a state dict that holds several networks, such as `model.*` and `model_ema.*`."""
    groups: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in found.tensors.items():
        prefix, dot, rest = name.partition(".")
        if dot and (any_prefix or _words(prefix) & (_NETWORK_WORDS | _AVERAGED_WORDS)):
            groups[prefix][rest] = tensor
    for prefix, tensors in groups.items():
        group = _state_dict(f"{found.key}/{prefix}".lstrip("/"), tensors)
        if len(tensors) < len(found.tensors):
            yield group
        if depth > 1:
            yield from _by_prefix(group, False, depth - 1)


def _state_dict(key: str, tensors: dict[str, Tensor]) -> StateDict:
    counters = _COUNTERS if StateDict(key, {}).is_averaged else {"n_averaged"}
    if key and "n_averaged" in tensors and not tensors["n_averaged"].any():
        return StateDict(key, {})  # Averaging had not begun, so these are the untrained weights.
    names = {name: name.replace("_orig_mod.", "").removeprefix("module.") for name in tensors}
    return StateDict(key, {names[name]: tensor for name, tensor in tensors.items() if name not in counters})


def _words(key: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", key)}
