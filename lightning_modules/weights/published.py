"""Loading the checkpoints that a network's authors released."""

import hashlib
import pickle
from argparse import Namespace
from collections import OrderedDict
from itertools import zip_longest
from pathlib import Path, PosixPath
from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer
from lightning_modules.torch_files import load_safely
from lightning_modules.weights.state_dicts import StateDict, find_state_dicts, raw_weights_key

RAW_SUFFIX = ".raw"
"""A file named like `net.raw.pth` gives its raw weights, even if it also holds averaged ones."""
_USUAL_KEYS = ("", "model", "state_dict", "params", "model_state_dict")
# Plain containers in which scripts save their settings beside the weights.
_SETTINGS_TYPES: list[Any] = [
    Namespace,
    PosixPath,
    (OrderedDict, "lightning.fabric.utilities.data.AttributeDict"),
    (OrderedDict, "lightning.pytorch.utilities.parsing.AttributeDict"),
    (OrderedDict, "lightning_fabric.utilities.data.AttributeDict"),
    (OrderedDict, "pytorch_lightning.utilities.parsing.AttributeDict"),
]


class WeightsChoice(NamedTuple):
    """Which weights were taken from a file that may hold several sets."""

    note: str = ""
    """A note for the user. It is empty if the file left no choice."""
    taken: Literal["only", "raw", "averaged"] = "only"
    """`raw` or `averaged` if `RAW_SUFFIX` decides which weights the file gives."""

    def checksum(self, file_sha256: str) -> str:
        """Identifies the weights, so that a file's raw and averaged ones are never taken for each other."""
        if self.taken == "averaged":
            return hashlib.sha256(f"{file_sha256} averaged".encode()).hexdigest()
        return file_sha256


class _Fit(NamedTuple):
    found: StateDict
    module: nn.Module
    weights: dict[str, Tensor]
    """Under the module's own names."""


def load_published(network: Dehazer, path: Path) -> WeightsChoice:
    """Fill the network from the file, or raise `InputError` and leave it as it was.

    Averaged (EMA or SWA) weights are preferred to raw ones. Tensors under this package's names are matched
    by name, and any others by their order.
    """
    content = _read(path)
    swapped_key = raw_weights_key(content)
    found = [each for each in find_state_dicts(content) if each.key.partition("/")[0] != swapped_key]
    if not found:
        raise InputError(f"{path} holds no state dict. Give a file with one, bare or under a key.")
    found.sort(key=lambda each: [*_USUAL_KEYS, each.key].index(each.key))
    errors: list[str] = []
    raw = _one_fit(network, [each for each in found if not each.is_averaged], path, errors)
    # A layer of the network itself may be called `ema` or `avg`.
    outside = (each for each in found if not (raw and each.is_inside(raw.found)))
    averages = [_completed(each, raw) for each in outside if each.is_averaged]
    wants_raw = raw is not None and RAW_SUFFIX in path.suffixes
    averaged = None if wants_raw else _one_fit(network, averages, path, errors)
    if (chosen := averaged or raw) is None:
        raise InputError(
            f"{path} does not fit {type(network).__name__}: {errors[0]}. "
            "Give the authors' file for this model, and the options it was trained with, such as `variant`."
        )
    chosen.module.load_state_dict(chosen.weights)
    place = f"under '{chosen.found.key}' in {path}" if chosen.found.key else f"in {path}"
    if raw and chosen is not raw:
        note = f"Using the averaged weights {place}, not the raw ones under '{raw.found.key}'."
        return WeightsChoice(note, "averaged")
    if swapped_key:
        return WeightsChoice(f"Using the averaged weights {place}, not the raw ones under '{swapped_key}'.")
    if wants_raw and averages:
        note = f"Using the raw weights {place}, not the averaged ones under '{averages[0].key}'."
        return WeightsChoice(note, "raw")
    if averages and not averaged:
        note = f"Using the weights {place}, since '{averages[0].key}' does not fit: {errors[-1]}."
        return WeightsChoice(note)
    return WeightsChoice("" if chosen.found.key in _USUAL_KEYS else f"Using the weights {place}.")


def _one_fit(network: Dehazer, found: list[StateDict], path: Path, errors: list[str]) -> _Fit | None:
    """The state dict that fits the network, if any. The reasons why others do not are added to `errors`."""
    fits = []
    for each in found:
        try:
            fits.append(_fit(network, each, path))
        except InputError as error:
            errors.append(str(error))
    for other in fits[1:] if fits and fits[0].found.key not in _USUAL_KEYS else ():
        first = fits[0]
        if other.module is not first.module or not all(
            torch.equal(tensor, other.weights[name]) for name, tensor in first.weights.items()
        ):
            raise InputError(
                f"{path} holds different weights under '{first.found.key}' and '{other.found.key}', and both "
                "fit this model. Save the state dict that you want in a file of its own."
            )
    return fits[0] if fits else None


def _fit(network: Dehazer, found: StateDict, path: Path) -> _Fit:
    tensors = found.tensors
    for module in (network, network.published_part()):
        names = list(module.state_dict())
        renamed = _without_prefix(tensors, set(names))
        if len(renamed.keys() & names) > len(renamed) / 2:
            tensors = _in_order_of(names, renamed)
            break
    else:
        if path.suffix == ".safetensors":
            raise InputError("its tensor names are not this model's, and safetensors keeps no order")
        tensors = network.convert_published(tensors)
    return _Fit(found, module, _matched(tensors, module.state_dict()))


def _without_prefix(tensors: dict[str, Tensor], names: set[str]) -> dict[str, Tensor]:
    """Strip a shared prefix such as `net.` if that makes the keys equal `names`. Otherwise change nothing."""
    stripped = tensors
    while stripped.keys() != names:
        if len({name.partition(".")[0] for name in stripped}) != 1 or "." not in min(stripped):
            return tensors
        stripped = {name.partition(".")[2]: tensor for name, tensor in stripped.items()}
    return stripped


def _completed(averaged: StateDict, raw: _Fit | None) -> StateDict:
    """Fill in the buffers from the raw weights, because many scripts average only the parameters."""
    if raw is None:
        return averaged
    tensors, whole = averaged.tensors, raw.found.tensors
    if averaged.key.endswith("shadow_params"):
        names = [name for name, _ in raw.module.named_parameters()]
        if len(names) == len(tensors):
            return StateDict(averaged.key, raw.weights | dict(zip(names, tensors.values(), strict=True)))
    # Some scripts drop the dots from the names, so that they can register the averages as buffers.
    spellings = {name.replace(".", ""): name for name in whole} | {name: name for name in whole}
    if tensors.keys() <= spellings.keys():
        return StateDict(averaged.key, whole | {spellings[name]: tensor for name, tensor in tensors.items()})
    return averaged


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
        # Axes of length one are ignored, because authors differ in how they broadcast.
        if tensors[given].squeeze().shape != wanted[own].squeeze().shape:
            raise InputError(
                f"'{given}' has shape {tuple(tensors[given].shape)} "
                f"where '{own}' needs {tuple(wanted[own].shape)}"
            )
        if not tensors[given].isfinite().all():
            raise InputError(f"'{given}' holds values that are not finite")
        matched[own] = tensors[given].reshape(wanted[own].shape)
    return matched


def _read(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path of the weights.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        if path.suffix == ".mat":
            from scipy.io import loadmat

            arrays = loadmat(path)
            return {name: torch.tensor(array) for name, array in arrays.items() if not name.startswith("__")}
        with torch.serialization.safe_globals([*_numpy_values(), *_SETTINGS_TYPES]):
            return load_safely(path)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a checkpoint of plain tensors, and loading anything else could run code. "
            "Give a file that holds a state dict."
        ) from None
    except Exception as error:  # Each parser fails in its own ways on a damaged file.
        raise InputError(f"{path} cannot be read as weights ({error!r:.120}). Download it again.") from None


def _numpy_values() -> list[Any]:
    """Return the globals that unpickle NumPy numbers, which authors often save beside their weights."""
    builders: list[Any] = [np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]]
    under_numpy_1 = [(builder, f"numpy.core.multiarray.{builder.__name__}") for builder in builders]
    return [*builders, *under_numpy_1, np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?Bilqefd")]
