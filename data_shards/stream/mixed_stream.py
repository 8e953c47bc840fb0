"""Mixed, augmented batches, each a pure function of the seed and the step."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from data_shards.augment.policies import DEFAULT_POLICY, PolicySpec
from data_shards.errors import InputError, inside, unknown
from data_shards.storage.pairs import PairReader
from data_shards.stream.batch import Batch
from data_shards.stream.crops import CropSequence
from data_shards.stream.quotas import Quotas


class MixedStream:
    """`stream[step]` is this rank's share of that step's batch. Steps can be read in any order.

    `sources` maps names to readers. `mixture` maps steps to weights by source, and shares are interpolated
    linearly between those steps. `batch` counts crops over all `world_size` ranks, and `crop` is their side.
    `augment` gives each source's policy. `drawn` counts the crops that earlier stages took from each source,
    so that this stage continues after them.
    """

    def __init__(
        self,
        sources: Mapping[str, PairReader],
        mixture: Mapping[int, Mapping[str, float]],
        *,
        batch: int,
        crop: int | Literal["full"],
        seed: int,
        augment: Mapping[str, PolicySpec] = {},
        drawn: Mapping[str, int] = {},
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if batch < 1 or batch % world_size:
            raise InputError(
                f"a batch of {batch} cannot be shared evenly by {world_size} devices. "
                f"Make it a positive multiple of {world_size}.",
                ("batch",),
            )
        with inside("mixture"):
            _check_mixture(mixture, sources)
        self.names = list(sources)
        self.readers = list(sources.values())
        self._batch = batch
        self._crop = crop
        self._mine = slice(rank * batch // world_size, (rank + 1) * batch // world_size)
        self._drawn = [int(drawn.get(name, 0)) for name in sources]
        self._quotas = Quotas(
            {step: [weights.get(name, 0) for name in sources] for step, weights in mixture.items()}, batch
        )
        self._sequences = []
        for name, reader in sources.items():
            with inside("augment", name):
                self._sequences.append(CropSequence(name, reader, augment.get(name, DEFAULT_POLICY), seed))

    def __getitem__(self, step: int) -> Batch[NDArray[Any]]:
        return self.batch(step, lambda shape: np.empty(shape, np.uint8))

    def batch(
        self, step: int, allocate: Callable[[tuple[int, ...]], NDArray[np.uint8]]
    ) -> Batch[NDArray[Any]]:
        """`stream[step]`, with all its pixels written into the one array that `allocate` returns."""
        if step < 0:
            raise IndexError("the stream is endless, so it has no last step to count from")
        samples = []
        for position in range(step * self._batch, (step + 1) * self._batch):
            source, number = self._quotas[position]
            samples.append((source, self._sequences[source].plan(self._drawn[source] + number)))
        if self._crop == "full":
            sizes = [self._sequences[source].whole_size(plan) for source, plan in samples]
            # Padded to the largest over all ranks, so that a sample looks the same at any world size.
            shape = max(height for height, _ in sizes), max(width for _, width in sizes)
        else:
            shape = self._crop, self._crop
            sizes = [shape] * self._batch
        samples, sizes = samples[self._mine], sizes[self._mine]
        pixels = allocate((2, len(samples), *shape, 3))
        if sizes.count(shape) < len(sizes):
            pixels.fill(0)
        hazy, clear = pixels[0], pixels[1]
        for row, ((source, plan), (height, width)) in enumerate(zip(samples, sizes, strict=True)):
            self._sequences[source].render(plan, hazy[row, :height, :width], clear[row, :height, :width])
        sources = np.array([source for source, _ in samples], np.int64)
        pairs = np.array([plan.pair for _, plan in samples], np.int64)
        return Batch(hazy, clear, sources, pairs, np.array(sizes, np.int64))


def _check_mixture(mixture: Mapping[int, Mapping[str, float]], sources: Mapping[str, PairReader]) -> None:
    if not mixture or min(mixture) < 0:
        raise InputError("a mixture needs weights at one step or more, none of them before step 0.")
    for weights in mixture.values():
        for name, weight in weights.items():
            if not 0 <= weight < math.inf:
                raise InputError(f"{name} has the weight {weight}. Make it 0 or more.", (name,))
            if weight and name not in sources:
                raise unknown("source", name, sources, (name,))
            if weight and not len(sources[name]):
                raise InputError(f"{name} has no pairs to train on. Give it the weight 0.", (name,))
        if not any(weights.values()):
            raise InputError("every weight is 0. Give at least one source a positive weight.")
