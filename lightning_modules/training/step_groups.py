"""Hands Lightning several steps at a time.

Lightning's hooks take longer on the host than a whole step of a small network takes on a GPU, and our own
training methods use none of them between two steps.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

from lightning_modules.distributed import ranks

STEPS_PER_GROUP = 32


class Batches[Batch](Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Batch]: ...


class StepGroups[Batch]:
    """Each item is an iterator of batches, which calls `between_steps` before all but its first batch."""

    def __init__(self, batches: Batches[Batch], between_steps: Callable[[], None]) -> None:
        self._batches, self._between_steps = batches, between_steps
        # DDP prepares one exchange of gradients for each call of `training_step`.
        self._firsts = range(0, len(batches), STEPS_PER_GROUP if ranks.count() == 1 else 1)

    def __len__(self) -> int:
        return len(self._firsts)

    def __iter__(self) -> Iterator[Iterator[Batch]]:
        remaining = iter(self._batches)
        for first in self._firsts:
            yield self._group(remaining, min(self._firsts.step, len(self._batches) - first))

    def _group(self, remaining: Iterator[Batch], count: int) -> Iterator[Batch]:
        yield next(remaining)
        for _ in range(count - 1):
            self._between_steps()
            yield next(remaining)
