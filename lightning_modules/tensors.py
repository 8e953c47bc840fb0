"""From 8-bit pixels to what a network takes, and back."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from data_shards.batch import Batch
from data_shards.images import Image
from lightning_modules import ranks


class Pairs(NamedTuple):
    """Pairs of one size, N x 3 x H x W in [0, 1], and their share of the step's batch.

    A share of 0 is a stand-in for a piece that other ranks hold, since batch norm waits for every rank.
    """

    hazy: Tensor
    clear: Tensor
    share: float


def to_unit_range(pixels: Tensor) -> Tensor:
    """N x H x W x 3 bytes as N x 3 x H x W floats. Memory stays channels-last, which convolutions like."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def to_image(values: Tensor) -> Image:
    """3 x H x W floats, or one grey channel, clamped and rounded as a file would hold them."""
    levels = values.clamp(0, 1).mul_(255).round_().byte()
    return levels.expand(3, -1, -1).permute(1, 2, 0).contiguous().cpu().numpy()


def pieces(batch: Batch[Tensor], sizes: Tensor, at_least: int) -> Iterator[Pairs]:
    """This rank's part of each piece of the whole batch, which has these `sizes`.

    A piece holds one image size, with any padding cut off, and is the same for any number of ranks.
    """
    first, own = ranks.rank() * len(batch.size), len(batch.size)
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, size in enumerate(sizes.tolist()):
        # Dealt out in turn, so that every rank has some of each piece.
        members = groups.setdefault((index % at_least, *size), [])
        if 0 <= index - first < own:
            members.append(index - first)
    for (_, height, width), members in groups.items():
        if not members:
            height, width = batch.size[0].tolist()
        rows = slice(None) if len(members) == own else members or [0]
        hazy, clear = (to_unit_range(side[rows, :height, :width]) for side in (batch.hazy, batch.clear))
        yield Pairs(hazy, clear, len(members) / len(sizes))
