"""Running a network tile by tile, so that the result is close to that of the whole image.

A first pass over a small survey of the image records whatever the network pools. Every tile is then given
those values in place of its own, which would differ between sky and ground and show as blocks.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from data_shards.common.progress import Progress, silent
from lightning_modules.dehazer import Dehazer
from lightning_modules.layers.padding import round_up
from lightning_modules.layers.whole_image import View, of_whole_image, viewing
from lightning_modules.networks.chain import Chain
from lightning_modules.networks.identity import Untrained
from lightning_modules.networks.routed import Routed

# Tiles start at multiples of this, so that strides and attention windows fall where they would have.
ALIGNMENT = 32
SMALLEST_TILE = 128
OVERLAP = 128
PATCH = 32
_REDUCTIONS = {
    getattr(owner, name) for owner in (torch, Tensor) for name in ("mean", "amax", "amin", "std", "var")
}
_POOLS = {F.adaptive_avg_pool2d, F.adaptive_max_pool2d}


def in_tiles(dehazer: Dehazer, side: int, progress: Progress = silent) -> Dehazer:
    """The dehazer with each of its networks tiled. The classical methods still see the whole image."""
    if isinstance(dehazer, Chain):
        return Chain(dehazer.before, in_tiles(dehazer.network, side, progress), dehazer.after)
    if isinstance(dehazer, Routed):
        with torch.device("meta"):  # Its placeholder weights then use no memory and no random numbers.
            empty = {"name": "identity"}
            routed = Routed(empty, empty, dehazer.sure, dehazer.dense_above, dehazer.specialise)
        routed.train(dehazer.training)
        routed.add_module("classifier", nn.Sequential(Survey(side), dehazer.classifier))
        for route, expert in dehazer.experts.items():
            routed.add_module(route, in_tiles(expert, side, progress))
        return routed
    return dehazer if isinstance(dehazer, Untrained) else Tiled(dehazer, side, progress)


class Survey(nn.Module):
    """About `side` x `side` pixels of an image, as a mosaic of evenly spread patches.

    Shrinking the image would change its grain, and with that the statistics of a network's features.
    """

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, image: Tensor) -> Tensor:
        scale = self.side / math.sqrt(image.shape[2] * image.shape[3])
        for axis in (2, 3):
            length = image.shape[axis]
            count = max(1, int(length * scale / PATCH))
            if count * PATCH < length:
                starts = ((torch.arange(count) + 0.5) * length / count - PATCH / 2).long()
                kept = (starts[:, None] + torch.arange(PATCH)).flatten()
                image = image.index_select(axis, kept.to(image.device))
        return image


class Tiled(Dehazer):
    def __init__(self, network: Dehazer, side: int, progress: Progress) -> None:
        super().__init__()
        self.network, self.side, self.progress = network, side, progress

    def forward(self, hazy: Tensor) -> Tensor:
        return self._stitched(lambda tile: {"image": self.network(tile)}, hazy)["image"]

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        return self._stitched(self.network.haze_maps, hazy)

    def _stitched(self, work: Callable[[Tensor], dict[str, Tensor]], hazy: Tensor) -> dict[str, Tensor]:
        height, width = hazy.shape[2:]
        survey = View(deque())
        with viewing(survey), SharedPooling():
            surveyed = work(Survey(self.side)(hazy))
        totals = {name: x.new_zeros(*x.shape[:2], height, width) for name, x in surveyed.items()}
        tiles = list(product(_cuts(height, self.side), _cuts(width, self.side))) if totals else []
        for done, ((rows, down), (columns, across)) in enumerate(tiles):
            self.progress("Tiles", done, len(tiles))
            spans = (rows.start / height, rows.stop / height), (columns.start / width, columns.stop / width)
            with viewing(View(survey.statistics.copy(), spans)), SharedPooling():
                results = work(hazy[..., rows, columns].clone())
            for name, result in results.items():
                totals[name][..., rows, columns].addcmul_(result, torch.outer(down, across).to(result))
        self.progress("Tiles", len(tiles), len(tiles))
        return totals


def _cuts(length: int, side: int) -> list[tuple[slice, Tensor]]:
    """The tiles along one axis, each with its pixels' weights. Those add up to 1 where tiles overlap."""
    if length <= side:
        return [(slice(0, length), torch.ones(length))]
    side -= side % ALIGNMENT
    overlap = min(OVERLAP, side // (2 * ALIGNMENT) * ALIGNMENT)
    count = math.ceil((length - overlap) / (side - overlap))
    step = round_up(math.ceil((length - overlap) / count), ALIGNMENT)
    # The outer quarter of an overlap is spoilt by the network's padding, and counts for nothing.
    rising = ((torch.arange(overlap) + 0.5) * 2 / overlap - 0.5).clamp(0, 1)
    cuts = []
    for start in range(0, length - overlap, step):
        stop = min(length, start + step + overlap)
        weights = torch.ones(stop - start)
        if start > 0:
            weights[:overlap] *= rising
        if stop < length:
            weights[-overlap:] *= 1 - rising
        cuts.append((slice(start, stop), weights))
    return cuts


class SharedPooling(TorchFunctionMode):
    """Passes every statistic over height and width through `of_whole_image`, even in a plugin network."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if args and isinstance(args[0], Tensor) and args[0].ndim == 4:
            if func is F.group_norm:
                return _normalise(args[0], args[1], kwargs)
            if func is F.instance_norm and kwargs["use_input_stats"]:
                return _normalise(args[0], args[0].shape[1], kwargs)
            if func in _REDUCTIONS and _spans_image(_axes(args, kwargs)):
                return of_whole_image(func(*args, **kwargs))
            if func in _POOLS and (pooled := func(*args, **kwargs)).shape[2:] == (1, 1):
                return of_whole_image(pooled)
        return func(*args, **kwargs)


def _axes(args: Sequence[Any], kwargs: dict[str, Any]) -> object:
    """torch also takes NumPy's name for `dim`."""
    return args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))


def _spans_image(axes: object) -> bool:
    return axes is None or (isinstance(axes, Sequence) and {2, 3} <= {axis % 4 for axis in axes})


def _normalise(x: Tensor, groups: int, options: dict[str, Any]) -> Tensor:
    grouped = x.unflatten(1, (groups, -1))
    variance, mean = map(of_whole_image, torch.var_mean(grouped, (2, 3, 4), correction=0, keepdim=True))
    x = ((grouped - mean) * (variance + options["eps"]).rsqrt()).flatten(1, 2)
    if options["weight"] is not None:
        x = x * options["weight"][:, None, None]
    return x if options["bias"] is None else x + options["bias"][:, None, None]
