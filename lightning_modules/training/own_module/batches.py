"""Gives a user's LightningModule its batches, in the form in which `MixedDataModule` gives them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from data_shards.storage.pairs import PairReader
from lightning_modules.hardware.devices import CPU, to_device

NamedBatch = dict[str, Any]
"""`hazy` and `clear`, N x 3 x H x W in [0, 1], and `source`, a list of N names."""


def named_batch(hazy: Tensor, clear: Tensor, sources: list[str], device: torch.device) -> NamedBatch:
    """Convert N x H x W x 3 bytes on `device`."""
    first, second = (to_device(side, device).permute(0, 3, 1, 2).contiguous() / 255 for side in (hazy, clear))
    return {"hazy": first, "clear": second, "source": sources}


def whole_images(readers: Mapping[str, PairReader]) -> Iterator[NamedBatch]:
    for name, reader in readers.items():
        for index in range(len(reader)):
            hazy, clear = (torch.tensor(side)[None] for side in reader[index])
            yield named_batch(hazy, clear, [name], CPU)


def loader_of(next_batch: Callable[[], NamedBatch], batches: int, batch_size: int) -> DataLoader[Any]:
    """A loader that calls `next_batch` for each batch, in this process and only when it is needed.

    It is a real DataLoader so that it has a DataLoader's attributes, and draws the same random numbers.
    """
    return DataLoader(_Batches(next_batch, batches * batch_size), batch_size, collate_fn=lambda batch: batch)


class _Batches(Dataset[Any]):
    def __init__(self, next_batch: Callable[[], NamedBatch], samples: int) -> None:
        self._next_batch, self._samples = next_batch, samples

    def __len__(self) -> int:
        return self._samples

    def __getitems__(self, indices: list[int]) -> NamedBatch:
        return self._next_batch()


class Loaders:
    """The `trainer.datamodule`, a mixin for LightningDataModule."""

    training: DataLoader[Any]

    def train_dataloader(self) -> DataLoader[Any]:
        return self.training


class ValidatedLoaders(Loaders):
    validation: DataLoader[Any]

    def val_dataloader(self) -> DataLoader[Any]:
        return self.validation
