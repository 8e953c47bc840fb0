"""A PyTorch dataset and a Lightning data module that mix several datasets, for your own training loop."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal, TypedDict

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from data_shards.augment.policies import DEFAULT_POLICY
from data_shards.common.plugins.code import using
from data_shards.common.progress import silent
from data_shards.errors import FieldPath, InputError, inside
from data_shards.images.decoding import Image
from data_shards.storage.pairs import PairReader
from data_shards.stream.mixed_stream import MixedStream
from lightning_modules.jobs.schema import Options
from sweeps.config.mixtures import resolve_mixture
from sweeps.config.resolver import source_policies
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.sources import check_sources_exist, open_sources

Sources = Mapping[str, str | os.PathLike[str] | Options]
Mixture = str | Sequence[float] | Options


class Sample(TypedDict):
    hazy: Tensor
    """3 x H x W, RGB, float32 in [0, 1]."""
    clear: Tensor
    source: str


class MixedDataset(Dataset[Sample]):
    """Augmented crops of several datasets, mixed in the requested ratio over any range of indices.

    `sources`, `mixture`, `crop`, `augment` and `resize` are written as in a sweep file. `length` is the
    number of crops in an epoch. A crop depends only on `seed`, the epoch and its index, so do not shuffle.
    """

    def __init__(
        self,
        sources: Sources,
        mixture: Mixture = "equal",
        *,
        crop: int = 240,
        augment: str | Options = DEFAULT_POLICY,
        length: int = 10_000,
        seed: int = 0,
        resize: int | None = None,
    ) -> None:
        if length < 1:
            raise InputError(f"an epoch of {length} crops is empty. Make it 1 or more.")
        trial = {"mixture": mixture, "augment": augment, "crop": crop, "seed": seed}
        file = _Arguments({"sources": sources, "trial": trial, "resize": resize})
        with file.located(), using(file.code):
            check_sources_exist(file)
            self._sources, self._resize = open_sources(file, silent), resize
            sizes = {name: len(self._sources[name].training_pairs) for name in file.sweep.training_sources}
            with inside("mixture"):
                shares = resolve_mixture(file.sweep.trial.mixture, sizes, length)
            with inside("augment"):
                policies = source_policies(augment, list(sizes))
            # Sorted as a trial sorts them, so that the crops are the same.
            used = sorted({name for each in shares.values() for name in each})
            readers = {name: self._reader(name, "train") for name in used}
            self._stream = MixedStream(readers, shares, batch=1, crop=crop, seed=seed, augment=policies)
        self._length = length
        # This is in shared memory, so that a DataLoader's persistent workers see it change.
        self._start = torch.zeros((), dtype=torch.int64).share_memory_()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Sample:
        batch = self._stream[int(self._start) + range(self._length)[index]]
        return _sample(batch.hazy[0], batch.clear[0], self._stream.names[batch.source[0]])

    def set_epoch(self, epoch: int) -> None:
        """Select that epoch's crops. Call it before each epoch, as for a `DistributedSampler`."""
        self.start_at(epoch * self._length)

    def start_at(self, position: int) -> None:
        """Make index 0 the crop at `position` in the stream, for example to resume within an epoch."""
        self._start.fill_(position)

    def validation(self) -> "WholeImages":
        """The training sources' validation pairs, none of which is in the stream."""
        names = [name for name, source in self._sources.items() if source.role == "train"]
        return WholeImages({name: self._reader(name, "val") for name in names})

    def _reader(self, name: str, split: Literal["train", "val"]) -> PairReader:
        data = self._sources[name].data
        return PairReader(data.location, split, resize=self._resize, masked=data.masked)


class WholeImages(Dataset[Sample]):
    def __init__(self, readers: Mapping[str, PairReader]) -> None:
        self._readers = readers
        self._pairs = [(name, index) for name, reader in readers.items() for index in range(len(reader))]

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> Sample:
        name, pair = self._pairs[index]
        return _sample(*self._readers[name][pair], name)


class MixedDataModule(LightningDataModule):
    """A `MixedDataset` for Lightning, which takes `sources`, `mixture` and `options`.

    `batch` is the batch size over all devices, `steps` the epoch's length, and `workers` is `num_workers`.
    """

    def __init__(
        self,
        sources: Sources,
        mixture: Mixture = "equal",
        *,
        batch: int = 2,
        steps: int = 1000,
        workers: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        if min(batch, steps) < 1:
            raise InputError(f"{steps} steps of {batch} crops make an empty epoch. Make each 1 or more.")
        self._open = partial(MixedDataset, sources, mixture, length=batch * steps, **options)
        self._batch, self._workers = batch, workers

    @cached_property
    def dataset(self) -> MixedDataset:
        return self._open()

    def prepare_data(self) -> None:
        """One process on each node shards and decodes, while the others wait."""
        self.dataset.validation()

    def train_dataloader(self) -> DataLoader[Sample]:
        ranks, rank = (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)
        if self._batch % ranks:
            raise InputError(
                f"a batch of {self._batch} cannot be shared evenly by {ranks} devices. "
                f"Make it a multiple of {ranks}."
            )
        sampler = _ResumingSampler(self.dataset, ranks, rank, self._drawn)
        return DataLoader(
            self.dataset,
            self._batch // ranks,
            sampler=sampler,
            num_workers=self._workers,
            # Python's default, a fork server, would run the caller's script again in each worker.
            multiprocessing_context="fork" if self._workers else None,
        )

    def _drawn(self) -> int:
        progress: Any = self.trainer and self.trainer.fit_loop.epoch_loop.batch_progress
        return int(progress.total.processed) * self._batch if progress else 0

    def val_dataloader(self) -> DataLoader[Sample]:
        """Every rank gets every image, because padding to an even split would count some twice."""
        images = self.dataset.validation()
        return DataLoader(images, sampler=DistributedSampler(images, num_replicas=1, rank=0, shuffle=False))


class _ResumingSampler(DistributedSampler[int]):
    """Continues the stream. It is a `DistributedSampler` because Lightning would replace any other."""

    def __init__(self, dataset: MixedDataset, ranks: int, rank: int, drawn: Callable[[], int]) -> None:
        super().__init__(dataset, ranks, rank, shuffle=False)
        self._crops, self._drawn = dataset, drawn

    def __iter__(self) -> Iterator[int]:
        # On resuming, Lightning calls `set_epoch` only after the workers have started, which is too late.
        self._crops.start_at(self._drawn())
        return super().__iter__()


class _Arguments(SweepFile):
    """Validates the dataset's arguments as if they were a sweep file in the working directory."""

    def __init__(self, written: Options) -> None:
        super().__init__(
            "MixedDataset", content=json.dumps(written, default=os.fspath, ensure_ascii=False).encode()
        )

    def _place(self, field: FieldPath) -> str:
        return ""


def _sample(hazy: Image, clear: Image, source: str) -> Sample:
    first, second = (torch.tensor(image).permute(2, 0, 1).contiguous() / 255 for image in (hazy, clear))
    return Sample(hazy=first, clear=second, source=source)
