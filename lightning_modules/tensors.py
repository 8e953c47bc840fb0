"""From 8-bit pixels to what a network takes."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from data_shards.batch import Batch


class Pairs(NamedTuple):
    """Pairs of one size, N x 3 x H x W in [0, 1], and their share of the step's batch."""

    hazy: Tensor
    clear: Tensor
    share: float


def to_unit_range(pixels: Tensor) -> Tensor:
    """N x H x W x 3 bytes as N x 3 x H x W floats. Memory stays channels-last, which convolutions like."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def pieces(batch: Batch[Tensor], at_least: int) -> Iterator[Pairs]:
    """The batch in pieces that each hold one image size, with any padding cut off."""
    sizes = [tuple(size) for size in batch.size.tolist()]
    for chunk in torch.arange(len(sizes)).tensor_split(at_least):
        by_size: dict[tuple[int, ...], list[int]] = {}
        for index in chunk.tolist():
            by_size.setdefault(sizes[index], []).append(index)
        for (height, width), members in by_size.items():
            rows = slice(None) if len(members) == len(sizes) else members
            hazy, clear = (to_unit_range(side[rows, :height, :width]) for side in (batch.hazy, batch.clear))
            yield Pairs(hazy, clear, len(members) / len(sizes))
