"""Estimates whether an image fits in memory whole, and if not, how large a tile may be."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from lightning_modules.dehazer import Dehazer
from lightning_modules.networks.routed import Routed
from lightning_modules.tiling.tiles import ALIGNMENT, SMALLEST_TILE

MAX_WHOLE_IMAGE_BYTES = 8 * 2**30
"""The limit on the CPU, whose memory other programs need too."""
MAX_TILE_BYTES = 2 * 2**30
# Convolutions also allocate workspace memory, which the probe cannot see.
_HEADROOM = 1.3
_PROBE_SIDE = 128
# The largest built-in network, mb_taylorformer, takes 3.4 KiB.
_MAX_BYTES_PER_PIXEL = 8 * 2**10


class MemoryBudget:
    def __init__(self, dehazer: Dehazer, device: torch.device) -> None:
        # A probe takes only one route.
        routes = [part for part in dehazer.modules() if isinstance(part, Routed)]
        networks = [dehazer, *(expert for routed in routes for expert in routed.experts.values())]
        self.bytes_per_pixel = max(_bytes_per_pixel(network, device) for network in networks)
        if device.type != "cpu":
            self.whole = self.tile = torch.get_device_module(device).mem_get_info(device)[0] // 2
        else:
            self.whole = min(_within_container(psutil.virtual_memory().available) // 2, MAX_WHOLE_IMAGE_BYTES)
            self.tile = min(self.whole, MAX_TILE_BYTES)

    def tile_side(self, pixels: int) -> int | None:
        """Return the tile side for an image of so many `pixels`, or None if it fits whole."""
        if pixels * self.bytes_per_pixel <= self.whole:
            return None
        return max(SMALLEST_TILE, int(math.sqrt(self.tile / self.bytes_per_pixel)) // ALIGNMENT * ALIGNMENT)


def fits_in_host_memory(dehazer: Dehazer, pixels: int) -> bool:
    """Estimate this from total memory, because Linux kills a process that tries and takes too much."""
    memory = _within_container(psutil.virtual_memory().total)
    if pixels * _MAX_BYTES_PER_PIXEL <= memory:
        return True
    return pixels * MemoryBudget(dehazer, torch.device("cpu")).bytes_per_pixel <= memory


def _within_container(memory: int) -> int:
    with suppress(OSError, ValueError):  # A container's limit, which psutil ignores.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def _bytes_per_pixel(network: Dehazer, device: torch.device) -> float:
    probe = torch.linspace(0, 1, 3 * _PROBE_SIDE**2, device=device).reshape(1, 3, _PROBE_SIDE, _PROBE_SIDE)
    weights = {tensor.untyped_storage().data_ptr() for tensor in network.state_dict().values()}
    with torch.no_grad(), _Peak(weights) as peak:
        network(probe)
    return float(_HEADROOM * peak.bytes / _PROBE_SIDE**2)


class _Peak(TorchFunctionMode):
    """Tracks the peak memory of live tensors, leaving out views of the `known` addresses."""

    def __init__(self, known: set[int]) -> None:
        super().__init__()
        self.bytes: int = 0
        self._known, self._alive = known, WeakIdKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and (storage := result.untyped_storage()).data_ptr() not in self._known:
            self._alive[storage] = storage.nbytes()
            self.bytes = max(self.bytes, sum(self._alive.values()))
        return result
