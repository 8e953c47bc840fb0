"""A job's heartbeats, which let the driver tell a slow job from one that hangs."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from pydantic import BaseModel

from lightning_modules.jobs.schema import StageSettings

if TYPE_CHECKING:
    from data_shards.storage.pairs import PairReader

SEND_SECONDS = 1.0
# A compiled network may be compiled again at any step.
RECOMPILE_SECONDS = 60
# The side assumed for `crop: full`. Larger images only make the estimate for scoring more generous.
WHOLE_IMAGE_SIDE = 240


class Heartbeat(BaseModel):
    """A sign of progress from one rank of a running job."""

    activity: str
    expected_seconds: float | None = None
    """How long the next step or image is expected to take, if that is known."""
    rank: int = 0


class Pulse:
    """Times a job's steps and scored images, and says how long the next one should take.

    `send` gets a `Heartbeat` when the activity changes, and once a second while it makes progress.
    """

    def __init__(self, send: Callable[[Heartbeat], None] = lambda _: None, rank: int = 0) -> None:
        self._send = send
        self._rank = rank
        self._activity = "loading the model or the data"
        self._expected: float | None = None
        self._steps = self._step_pixels = 0
        self._step_seconds = self._least_step_seconds = self._image_seconds = 0.0
        self._last = time.monotonic()
        self._sent = -math.inf

    def beat(self, *_: object) -> None:
        """Record progress in the current activity. This is also a `Progress` callback."""
        if self._activity == "scoring" and self._expected is not None:
            self._image_seconds = max(self._image_seconds, time.monotonic() - self._last)
            self._expected = max(self._expected, self._image_seconds)
        self._announce()

    def step(self) -> None:
        """Note the end of a training step."""
        seconds = time.monotonic() - self._last
        # The first step includes the start-up, so its time is used only until the second has been timed.
        self._step_seconds = seconds if self._steps < 2 else max(self._step_seconds, seconds)
        self._steps += 1
        self._activity, self._expected = "training", max(self._step_seconds, self._least_step_seconds)
        self._announce(at_once=self._steps <= 2)

    def training(self, stage: StageSettings, ranks: int, is_compiled: bool) -> AbstractContextManager[None]:
        """Enclose the training loop of `stage`, whose batches `ranks` processes share."""
        side = WHOLE_IMAGE_SIDE if stage.crop == "full" else stage.crop
        self._step_pixels = stage.batch // ranks * side**2
        self._least_step_seconds = RECOMPILE_SECONDS if is_compiled else 0
        return self.during("taking its first step")

    def scoring(self, readers: Iterable["PairReader"]) -> AbstractContextManager[None]:
        """Enclose the scoring of these images. A pixel should take no longer than it did in training."""
        if not self._steps:
            return self.during("scoring")
        sizes = (reader.size(index) for reader in readers for index in range(len(reader)))
        seconds = self._step_seconds * max(map(math.prod, sizes), default=0) / self._step_pixels
        return self.during("scoring", max(self._image_seconds, seconds))

    @contextmanager
    def during(self, activity: str, expected_seconds: float | None = None) -> Iterator[None]:
        """Name what the block does, and how long it may go between beats, if that is known."""
        before = self._activity, self._expected
        self._activity, self._expected = activity, expected_seconds
        self._announce(at_once=True)
        try:
            yield
        finally:
            self._activity, self._expected = before
            self._announce(at_once=True)

    def _announce(self, at_once: bool = False) -> None:
        self._last = time.monotonic()
        if at_once or self._last - self._sent >= SEND_SECONDS:
            self._sent = self._last
            self._send(Heartbeat(activity=self._activity, expected_seconds=self._expected, rank=self._rank))
