"""The mixed stream and the scored images of a job, as Lightning takes them."""

from collections.abc import Mapping
from typing import Any, Literal, cast

import torch
from torch.utils.data import DataLoader, Dataset

from data_shards.pairs import PairReader
from data_shards.progress import Progress, silent
from data_shards.stream import MixedStream
from lightning_modules import ranks
from lightning_modules.settings import StageSettings, Workplace


def training_reader(source: str, workplace: Workplace, progress: Progress = silent) -> PairReader:
    data = workplace.sources[source]
    return PairReader(data.location, "train", resize=workplace.resize, masked=data.masked, progress=progress)


def scored_readers(workplace: Workplace, progress: Progress = silent) -> dict[str, PairReader]:
    return {
        name: PairReader(
            data.location, data.scored, resize=workplace.resize, masked=data.masked, progress=progress
        )
        for name, data in workplace.sources.items()
    }


def validation_readers(workplace: Workplace, split: Literal["val", "test"] = "val") -> dict[str, PairReader]:
    """One split of the training sources that have it. Sources kept for testing are not among them."""
    readers = {
        name: PairReader(data.location, split, resize=workplace.resize, masked=data.masked)
        for name, data in workplace.sources.items()
        if data.scored == "val"
    }
    return {name: reader for name, reader in readers.items() if len(reader)}


def open_stream(
    stage: StageSettings, workplace: Workplace, seed: int, drawn: Mapping[str, int] | None = None
) -> MixedStream:
    # Sorted, so that the order in which a sweep file lists its sources cannot change a batch.
    readers = {source: training_reader(source, workplace) for source in sorted(stage.augment)}
    return MixedStream(
        readers,
        stage.mixture,
        batch=stage.batch,
        crop=stage.crop,
        seed=seed,
        rank=ranks.rank(),
        world_size=ranks.count(),
        augment=stage.augment,
        drawn={source: count for source, count in (drawn or {}).items() if source in readers},
    )


def step_loader(stream: MixedStream, steps: range, workers: int = 0, pinned: bool = False) -> DataLoader[Any]:
    """The batches of these steps, in order. Workers only compute them sooner."""
    return DataLoader(
        cast(Dataset[Any], stream),
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=pinned,
        # Without its own generator, a loader draws on the one that dropout uses, and a restart shows.
        generator=torch.Generator(),
    )
