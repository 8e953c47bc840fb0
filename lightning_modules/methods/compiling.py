"""`torch.compile` for a worker that runs many jobs, one after another."""

from collections.abc import Callable

import torch
from torch import Tensor

from lightning_modules.dehazer import Dehazer, Prediction
from lightning_modules.jobs.schema import Options, StageSettings

# New weights make torch record its CUDA graphs again, and it gives up on them after 128 recordings.
JOBS_BETWEEN_RESETS = 32

_jobs_since_reset: list[object] = []


def predict(network: Dehazer, images: Tensor) -> Prediction:
    return network.predict(images)


def compiled_predict(
    model: Options, stage: StageSettings, device: torch.device, *, fixed_shape: bool, is_captured: bool
) -> Callable[[Dehazer, Tensor], Prediction]:
    """Compile the network's pass alone, so that a new loss weight or learning rate recompiles nothing.

    All jobs share the one function above, and torch falls back to eager mode once it has compiled eight
    variants of a function. So its cache is kept only while the jobs are of one kind.
    """
    kind = model, stage.part, stage.crop, stage.batch, stage.accumulate, stage.precision
    if _jobs_since_reset[-1:] not in ([], [kind]) or len(_jobs_since_reset) == JOBS_BETWEEN_RESETS:
        torch.compiler.reset()
        _jobs_since_reset.clear()
    _jobs_since_reset.append(kind)
    # A CUDA graph is for one shape, and its replay would overwrite gradients that are being summed.
    uses_graphs = device.type == "cuda" and fixed_shape and stage.accumulate == 1 and not is_captured
    return torch.compile(predict, dynamic=not fixed_shape, mode="reduce-overhead" if uses_graphs else None)
