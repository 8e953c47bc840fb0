"""Pads images so that a network with size constraints accepts any size."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from data_shards.errors import InputError
from lightning_modules.dehazer import TrainingShape


def mirror(x: Tensor, dim: int, before: int, length: int, *, repeat_edge: bool = False) -> Tensor:
    """Reflection padding of one axis to `length`, `before` of it in front.

    Unlike `F.pad` it reflects as often as it takes, so the padding may be longer than the image.
    """
    edge = int(repeat_edge)
    period = at_least(2 * (x.shape[dim] - 1 + edge), 1)
    position = (torch.arange(length, device=x.device) - before) % period
    return x.index_select(dim, torch.minimum(position, period - edge - position))


def round_up(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple


def is_exporting() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def at_least(count: int, fewest: int) -> int:
    """Compute `max` without a branch, which an export with dynamic height and width would freeze."""
    return (count + fewest + abs(count - fewest)) // 2


def crop_like(x: Tensor, like: Tensor) -> Tensor:
    return x.narrow(2, 0, like.shape[2]).narrow(3, 0, like.shape[3])


@dataclass(frozen=True)
class SizeRule:
    """A network's size constraint: each side is a multiple of `multiple`, and at least `smallest`."""

    multiple: int
    smallest: int

    def pad(self, image: Tensor) -> Tensor:
        """Pad by reflection at the right and bottom, as the authors' test scripts do."""
        for dim in (2, 3):
            cells = round_up(image.shape[dim], self.multiple) // self.multiple
            image = mirror(image, dim, 0, at_least(cells, self.smallest // self.multiple) * self.multiple)
        return image

    def apply(self, layers: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
        return crop_like(layers(self.pad(image)), image)

    def check(self, shape: TrainingShape) -> None:
        """Raise `InputError` for crops so small that the deepest layers would be trained on padding."""
        if round_up(min(shape.height, shape.width), self.multiple) < self.smallest:
            raise InputError(
                f"{shape.height}x{shape.width} pixels are too few to train this model on. "
                f"Use a crop of at least {self.smallest}.",
                ("crop",),
            )
