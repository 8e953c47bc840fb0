"""Opens a job's training batches and scored images."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from data_shards.common.progress import Progress, silent
from data_shards.storage.manifest import Split
from data_shards.storage.pairs import PairReader
from data_shards.stream.batch import Batch
from data_shards.stream.mixed_stream import MixedStream
from lightning_modules.distributed import ranks
from lightning_modules.jobs.schema import RuntimeConfig, StageSettings
from lightning_modules.training.step_groups import Batches


def training_reader(source: str, runtime: RuntimeConfig, progress: Progress = silent) -> PairReader:
    return _reader(source, "train", runtime, progress)


def scored_readers(runtime: RuntimeConfig, progress: Progress = silent) -> dict[str, PairReader]:
    """Open the scored images of each source that has some."""
    readers = {name: _reader(name, data.scored, runtime, progress) for name, data in runtime.sources.items()}
    return {name: reader for name, reader in readers.items() if len(reader)}


def validation_readers(
    runtime: RuntimeConfig, split: Literal["val", "test"] = "val", progress: Progress = silent
) -> dict[str, PairReader]:
    """Open one `split` of each source that has it. Sources used only for testing are left out."""
    names = [name for name, data in runtime.sources.items() if data.scored == "val"]
    readers = {name: _reader(name, split, runtime, progress) for name in names}
    return {name: reader for name, reader in readers.items() if len(reader)}


def _reader(
    source: str, split: Split | Literal["all"], runtime: RuntimeConfig, progress: Progress
) -> PairReader:
    data = runtime.sources[source]
    return PairReader(
        data.location,
        split,
        resize=runtime.resize,
        masked=data.masked,
        swapped=data.swapped,
        progress=progress,
    )


def open_stream(
    stage: StageSettings,
    runtime: RuntimeConfig,
    seed: int,
    drawn: Mapping[str, int] | None = None,
    progress: Progress = silent,
) -> MixedStream:
    """Open this rank's stream for `stage`, after the crops of each source that were already `drawn`."""
    # Sorted, so that the order in which a sweep file lists its sources cannot change a batch.
    readers = {source: training_reader(source, runtime, progress) for source in sorted(stage.augment)}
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


def step_batches(
    stream: MixedStream, steps: range, runtime: RuntimeConfig, device: torch.device
) -> Batches[Batch[Any]]:
    """The batches of these steps, in order and in pinned memory if they are bound for a GPU.

    A cached crop costs less to make than to receive from another process, so by default loader workers
    start only if some image has to be decoded.
    """
    pinned, workers = device.type != "cpu", runtime.loader_workers
    if workers is None:
        workers = 0 if all(reader.cached for reader in stream.readers) else runtime.decoding_workers
    if not workers:
        return _InProcess(stream, steps, pinned)
    return DataLoader(
        cast(Dataset[Any], stream),
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        # Python's default, a fork server, would import torch again, and lack this job's plugins and log.
        multiprocessing_context="fork",
        pin_memory=pinned,
        # Without its own generator, a loader would advance dropout's, and a resumed job would differ.
        generator=torch.Generator(),
    )


class _InProcess:
    """Makes batches in this process, directly in the pinned memory that the GPU copies from."""

    def __init__(self, stream: MixedStream, steps: range, pinned: bool) -> None:
        self._stream, self._steps, self._pinned = stream, steps, pinned

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Batch[Any]]:
        for step in self._steps:
            batch = self._stream.batch(step, self._allocate)
            hazy, clear = self._pixels.unbind()
            yield Batch(hazy, clear, batch.source, batch.pair, batch.size)

    def _allocate(self, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        # torch reuses a pinned block only after the copies from it have finished.
        self._pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=self._pinned)
        return self._pixels.numpy()
