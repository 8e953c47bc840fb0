"""Saving and loading a job's weights, without ever running code from the file."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import torch
from torch import Tensor

from data_shards.errors import InputError
from data_shards.files import replacing
from lightning_modules.chain import Chain
from lightning_modules.dehazer import Dehazer
from lightning_modules.models import LINKS, build_model
from lightning_modules.published_weights import load_published
from lightning_modules.safetensors_file import as_safetensors, read_safetensors
from lightning_modules.settings import Options

FORMAT_VERSION = 1
_MARK = "hazesweep_format"


class Checkpoint(TypedDict):
    model: Options
    weights: dict[str, Tensor]
    """What is scored: the moving average where there is one."""
    step: int
    seconds: float
    delivered: dict[str, int]
    training: NotRequired[dict[str, Any]]
    """What an unfinished stage needs to go on exactly where it stopped."""


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    with replacing(path) as file:
        torch.save({_MARK: FORMAT_VERSION, **checkpoint}, file)


def exported_checkpoint(model: Options, dehazer: Dehazer, original: Checkpoint | None) -> bytes:
    """A safetensors file that `read_checkpoint` reads, without what only training needs."""
    kept = {key: value for key, value in (original or {}).items() if key != "training"}
    stored = {"step": 0, "seconds": 0, "delivered": {}, **kept, _MARK: FORMAT_VERSION}
    return as_safetensors({**stored, "model": model, "weights": dehazer.state_dict()})


def read_checkpoint(path: Path) -> Checkpoint | None:
    """The checkpoint in `path`, or None if the file is not one of ours."""
    try:
        is_zip = zipfile.is_zipfile(path)
        stored = torch.load(path, map_location="cpu", weights_only=True) if is_zip else read_safetensors(path)
    except (pickle.UnpicklingError, RuntimeError):
        return None
    if not isinstance(stored, dict) or _MARK not in stored:
        return None
    if stored[_MARK] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer hazesweep. Upgrade to open it.")
    return cast(Checkpoint, stored)


def require_checkpoint(path: Path) -> Checkpoint:
    checkpoint = read_checkpoint(path)
    if checkpoint is None:
        raise InputError(f"{path} is missing or is not a hazesweep checkpoint.")
    return checkpoint


def load_dehazer(path: Path) -> Dehazer:
    """The trained dehazer in one of our checkpoints, ready to use."""
    checkpoint = require_checkpoint(path)
    dehazer = build_model(checkpoint["model"])
    dehazer.load_state_dict(checkpoint["weights"])
    return dehazer.eval()


def load_weights(dehazer: Dehazer, path: Path) -> None:
    """Load one of our checkpoints, or one that a network's authors published, strictly."""
    network = _unchained(dehazer)
    if (checkpoint := read_checkpoint(path)) is None:
        load_published(network, path)
        return
    # The model that the file names is not built, since that could be anyone's code.
    prefix = "network." if set(LINKS) & set(checkpoint["model"]) else ""
    stored = {
        name.removeprefix(prefix): each
        for name, each in checkpoint["weights"].items()
        if name.startswith(prefix)
    }
    wanted = network.state_dict()
    for name in [*wanted, *stored]:
        found, needed = (
            str(tuple(side[name].shape)) if name in side else "absent" for side in (stored, wanted)
        )
        if found != needed:
            raise InputError(
                f"{path} does not fit this model: {name} is {found} there and {needed} here. "
                f"It was trained as {checkpoint['model']}."
            )
    network.load_state_dict(stored)


def _unchained(dehazer: Dehazer) -> Dehazer:
    return dehazer.network if isinstance(dehazer, Chain) else dehazer
