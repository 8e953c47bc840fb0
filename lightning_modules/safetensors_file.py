"""A checkpoint as a safetensors file: its weights as tensors, and the rest as JSON in the metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from data_shards.errors import InputError

_KEY = "hazesweep"


def as_safetensors(stored: Mapping[str, Any]) -> bytes:
    # The format refuses tensors that share memory, as tied weights do.
    weights = {name: tensor.contiguous().clone() for name, tensor in stored["weights"].items()}
    rest = {key: value for key, value in stored.items() if key != "weights"}
    return safetensors.torch.save(weights, {"format": "pt", _KEY: json.dumps(rest)})


def read_safetensors(path: Path) -> dict[str, Any] | None:
    """None if the file is someone else's, or of another kind."""
    if not path.is_file():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            rest = (file.metadata() or {}).get(_KEY)
        return None if rest is None else {**json.loads(rest), "weights": safetensors.torch.load_file(path)}
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        if path.suffix.lower() == ".safetensors":
            raise InputError(f"{path} is damaged ({error}). Copy or download it again.") from None
        return None
