"""A checkpoint as a safetensors file: its weights as tensors, and the rest as JSON in the metadata."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

_KEY = "hazesweep"
_CHECKSUM = "hazesweep_sha256"


def as_safetensors(stored: Mapping[str, Any]) -> bytes:
    # The format refuses tensors that share memory, as tied weights do.
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in stored["weights"].items()}
    rest = json.dumps({key: value for key, value in stored.items() if key != "weights"})
    return safetensors.torch.save(weights, {"format": "pt", _KEY: rest, _CHECKSUM: _checksum(rest, weights)})


def read_safetensors(path: Path) -> dict[str, Any] | None:
    """Return None if hazesweep did not write the file. Raise `ValueError` if it is damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        if path.suffix.lower() == ".safetensors":
            raise ValueError(error) from None
        return None
    if _KEY not in metadata and _CHECKSUM not in metadata:
        return None
    rest, weights = metadata.get(_KEY, ""), safetensors.torch.load_file(path)
    # Files from earlier releases have no checksum.
    if _CHECKSUM in metadata and metadata[_CHECKSUM] != _checksum(rest, weights):
        raise ValueError("its contents do not match the checksum that was saved with them")
    if not isinstance(stored := json.loads(rest), dict):
        raise ValueError("its metadata is not a JSON object")
    return {**stored, "weights": weights}


def _checksum(rest: str, weights: Mapping[str, torch.Tensor]) -> str:
    """The safetensors format has no checksum of its own."""
    digest = hashlib.sha256(rest.encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
