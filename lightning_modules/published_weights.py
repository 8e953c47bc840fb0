"""Loading the checkpoints that a network's authors released."""

import pickle
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer

WRAPPERS = ("model", "state_dict", "params")


def load_published(network: Dehazer, path: Path) -> None:
    """Fill the network from the file, or raise `InputError` and leave it as it was.

    Tensors under this package's names are matched by name, and any others by their order.
    """
    tensors = _read(path)
    try:
        for module in (network, network.published_part()):
            names = list(module.state_dict())
            if len(tensors.keys() & names) > len(tensors) / 2:
                tensors = _in_order_of(names, tensors)
                break
        else:
            if path.suffix == ".safetensors":
                raise InputError("its names are not this model's, and safetensors keeps no order to go by")
            tensors = network.convert_published(tensors)
        module.load_state_dict(_matched(tensors, module.state_dict()))
    except InputError as error:
        raise InputError(
            f"{path} does not fit {type(network).__name__}: {error}. "
            "Give the authors' file for this model, and the options it was trained with, such as `variant`."
        ) from None


def _in_order_of(names: list[str], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    for name in names:
        if name not in tensors:
            raise InputError(f"it lacks '{name}'")
    return {name: tensors[name] for name in names} | tensors


def _matched(tensors: dict[str, Tensor], wanted: dict[str, Tensor]) -> dict[str, Tensor]:
    matched = {}
    for given, own in zip_longest(tensors, wanted):
        if own is None:
            raise InputError(f"the model has no place for '{given}'")
        if given is None:
            raise InputError(f"it ends after {len(tensors)} tensors, with nothing for '{own}'")
        # Axes of length one only say how an author broadcasts.
        if tensors[given].squeeze().shape != wanted[own].squeeze().shape:
            raise InputError(
                f"'{given}' has shape {tuple(tensors[given].shape)} "
                f"where '{own}' needs {tuple(wanted[own].shape)}"
            )
        if not tensors[given].isfinite().all():
            raise InputError(f"'{given}' holds values that are not finite")
        matched[own] = tensors[given].reshape(wanted[own].shape)
    return matched


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path of the weights.")
    try:
        content = _parse(path)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a checkpoint of plain tensors, and loading anything else could run code. "
            "Give a file that holds a state dict."
        ) from None
    except Exception as error:  # Each parser fails in its own ways on a damaged file.
        raise InputError(f"{path} cannot be read as weights ({error!r:.120}). Download it again.") from None
    if isinstance(content, Mapping):
        content = next((content[key] for key in WRAPPERS if key in content), content)
    if not (isinstance(content, Mapping) and content and all(map(torch.is_tensor, content.values()))):
        raise InputError(
            f"{path} holds no state dict. Give a file with one, bare or under a key: {', '.join(WRAPPERS)}."
        )
    return {str(name).removeprefix("module."): tensor for name, tensor in content.items()}


def _parse(path: Path) -> object:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    if path.suffix == ".mat":
        from scipy.io import loadmat

        return {
            name: torch.tensor(array) for name, array in loadmat(path).items() if not name.startswith("__")
        }
    with torch.serialization.safe_globals(_numpy_values()):
        return torch.load(path, map_location="cpu", weights_only=True)


def _numpy_values() -> list[Any]:
    """What unpickles the scores that authors save beside their weights: numbers, never objects."""
    builders: list[Any] = [np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]]
    under_numpy_1 = [(builder, f"numpy.core.multiarray.{builder.__name__}") for builder in builders]
    return [*builders, *under_numpy_1, np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?Bilqefd")]
