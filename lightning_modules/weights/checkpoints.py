"""Saving and loading a job's weights, without ever running code from the file."""

import errno
import os
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import torch
from torch import Tensor

from data_shards.common.files import replacing
from data_shards.errors import InputError, first_line
from lightning_modules.dehazer import Dehazer
from lightning_modules.jobs.schema import Options
from lightning_modules.networks.building import LINKS, build_model
from lightning_modules.networks.chain import Chain
from lightning_modules.weights.published import WeightsChoice, load_published
from lightning_modules.weights.safetensors_file import as_safetensors, read_safetensors

FORMAT_VERSION = 1
_MARK = "hazesweep_format"
_ZIP_SIGNATURE = b"PK\x03\x04"
_ZIP_FOLDER_BIT = 0x10


class DamagedCheckpointError(InputError):
    """A file of weights is cut short, fails its checksums, or is gone from where hazesweep wrote it."""


class Checkpoint(TypedDict):
    model: Options
    weights: dict[str, Tensor]
    """The weights to score, which are the moving average if there is one."""
    step: int
    seconds: float
    delivered: dict[str, int]
    training: NotRequired[dict[str, Any]]
    """The optimiser and random state with which an unfinished stage resumes exactly."""
    points: NotRequired[list[dict[str, Any]]]
    """The curve points that had not been reported, which a job that resumes sends."""


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    with replacing(path) as file:
        torch.save({_MARK: FORMAT_VERSION, **checkpoint}, file)


def exported_checkpoint(model: Options, dehazer: Dehazer, original: Checkpoint | None) -> bytes:
    """Return a safetensors file that `read_checkpoint` can read, without the training state."""
    kept = {key: value for key, value in (original or {}).items() if key not in ("training", "points")}
    stored = {"step": 0, "seconds": 0, "delivered": {}, **kept, _MARK: FORMAT_VERSION}
    return as_safetensors({**stored, "model": model, "weights": dehazer.state_dict()})


def read_checkpoint(path: Path) -> Checkpoint | None:
    """The checkpoint in `path`, or None if there is no such file or it is not one of ours.

    Raises `DamagedCheckpointError` if the file is cut short or fails its checksums, whoever wrote it.
    """
    if not path.is_file():
        return None
    try:
        stored = _read_verified(path)
    except (ValueError, zipfile.BadZipFile) as error:
        raise DamagedCheckpointError(
            f"{path} is damaged ({first_line(error)}). Replace it with an intact copy, or train the model "
            "again in a new run folder."
        ) from None
    if not isinstance(stored, dict) or _MARK not in stored:
        return None
    if stored[_MARK] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer hazesweep. Upgrade to open it.")
    return cast(Checkpoint, stored)


def require_checkpoint(path: Path) -> Checkpoint:
    """The checkpoint that hazesweep wrote to `path`. Anything else raises `DamagedCheckpointError`."""
    checkpoint = read_checkpoint(path)
    if checkpoint is None:
        raise DamagedCheckpointError(f"{path} is missing or is not a hazesweep checkpoint.")
    return checkpoint


def _read_verified(path: Path) -> object:
    with path.open("rb") as file:
        start = file.read(512)
    if not (start.startswith(_ZIP_SIGNATURE) or zipfile.is_zipfile(path)):
        if not any(start):
            raise ValueError("it starts with zeros" if start else "it is empty")
        return read_safetensors(path)
    _verify_zip(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        return None


def _verify_zip(path: Path) -> None:
    """`torch.save` writes a CRC for every tensor, but `torch.load` does not check them."""
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                # torch.load leaves a tensor uninitialised if its entry is marked as a folder.
                if member.file_size and member.external_attr & _ZIP_FOLDER_BIT:
                    raise zipfile.BadZipFile(f"{member.filename} is marked as a folder")
                with archive.open(member) as file:
                    # The CRCs are zero after `torch.serialization.set_crc32_options(False)`.
                    while member.CRC and file.read(1 << 20):
                        pass
    except (EOFError, RuntimeError, zlib.error) as error:
        raise zipfile.BadZipFile(first_line(error)) from None
    except OSError as error:
        # A damaged offset makes zipfile seek before the start. Other errors are the disk's, not the file's.
        if error.errno not in (errno.EINVAL, None):
            raise
        raise zipfile.BadZipFile("its index is unreadable") from None


def load_dehazer(path: str | os.PathLike[str]) -> Dehazer:
    """Return the dehazer in the hazesweep checkpoint or exported safetensors file at `path`, in eval mode."""
    checkpoint = require_checkpoint(Path(path))
    dehazer = build_model(checkpoint["model"])
    dehazer.load_state_dict(checkpoint["weights"])
    return dehazer.eval()


def load_weights(dehazer: Dehazer, path: Path) -> WeightsChoice:
    """Load a hazesweep checkpoint or published weights from `path` into `dehazer`. Every tensor must fit."""
    network = dehazer.network if isinstance(dehazer, Chain) else dehazer
    if (checkpoint := read_checkpoint(path)) is None:
        return load_published(network, path)
    # The model that the file names is not built, since that could be anyone's code.
    prefix = "network." if set(LINKS) & set(checkpoint["model"]) else ""
    weights = checkpoint["weights"]
    stored = {name.removeprefix(prefix): each for name, each in weights.items() if name.startswith(prefix)}
    wanted = network.state_dict()
    for name in [*wanted, *stored]:
        found, needed = (
            str(tuple(side[name].shape)) if name in side else "absent" for side in (stored, wanted)
        )
        if found != needed:
            raise InputError(
                f"{path} does not fit this model: {name} is {found} in the file and {needed} in the model. "
                f"It was trained as {checkpoint['model']}."
            )
    network.load_state_dict(stored)
    return WeightsChoice()
