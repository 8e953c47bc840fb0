"""Converts between 8-bit images and network inputs, and splits a batch into micro-batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from data_shards.images.decoding import Image
from data_shards.stream.batch import Batch
from lightning_modules.distributed import ranks
from lightning_modules.hardware.devices import to_device


class Pairs(NamedTuple):
    """Pairs of one size, N x 3 x H x W in [0, 1], and their share of the step's batch.

    A share of 0 marks a dummy sample, which lets this rank join the all-reduce of batch norm.
    """

    hazy: Tensor
    clear: Tensor
    share: float

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(to_device(self.hazy, device), to_device(self.clear, device), self.share)


def to_unit_range(pixels: Tensor) -> Tensor:
    """N x H x W x 3 bytes as N x 3 x H x W floats. Memory stays channels-last, which convolutions like."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def to_levels(values: Tensor) -> Tensor:
    """Floats from 0 to 255, clamped and rounded as an 8-bit file would hold them."""
    return values.clamp(0, 1).mul_(255).round_()


def to_image(values: Tensor) -> Image:
    """3 x H x W floats, or one grey channel, clamped and rounded as a file would hold them."""
    return to_levels(values).byte().expand(3, -1, -1).permute(1, 2, 0).contiguous().cpu().numpy()


def micro_batches(
    batch: Batch[Tensor], sizes: Sequence[Sequence[int]], at_least: int, device: torch.device
) -> Iterator[Pairs]:
    """Yield this rank's part of each micro-batch, on `device`. `sizes` covers the crops of all ranks.

    `at_least` is the fewest micro-batches to make. Each holds one image size with any padding cut off,
    and is the same for any number of ranks.
    """
    own, *shape, _ = batch.hazy.shape
    first, sides = ranks.rank() * own, [to_device(batch.hazy, device), to_device(batch.clear, device)]
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, size in enumerate(sizes):
        # Crops are assigned round-robin, so that every rank has some of each micro-batch.
        members = groups.setdefault((index % at_least, *size), [])
        if 0 <= index - first < own:
            members.append(index - first)
    for (_, height, width), members in groups.items():
        if not members:
            height, width = sizes[first]
        hazy, clear = sides
        if len(members) < own or [height, width] != shape:
            # Indexing with a list would copy that list to the GPU, and wait.
            hazy, clear = (
                torch.stack([side[row, :height, :width] for row in members or [0]]) for side in sides
            )
        yield Pairs(to_unit_range(hazy), to_unit_range(clear), len(members) / len(sizes))


def scaled(loss: Tensor, factor: float) -> Tensor:
    """Multiply by `factor`, but launch no kernels for the usual factor of 1."""
    return loss if factor == 1 else loss * factor
