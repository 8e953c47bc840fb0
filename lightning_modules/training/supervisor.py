"""What runs between steps: curve points, progress reports, divergence checks, validation and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch

from data_shards.storage.pairs import PairReader
from lightning_modules.dehazer import Dehazer
from lightning_modules.distributed import ranks
from lightning_modules.hardware.devices import random_state, restore_random_state
from lightning_modules.jobs.heartbeat import Pulse
from lightning_modules.jobs.schema import (
    LOSS,
    LOSS_SCALE,
    SPEED,
    CurvePoint,
    Job,
    RuntimeConfig,
    StageSettings,
    Update,
    mean_scores,
)
from lightning_modules.methods.curves import Curves
from lightning_modules.scoring.sources import DivergedError, PausedError, Scored
from lightning_modules.training.batches import validation_readers
from lightning_modules.training.validation import evenly, plan_validations, validate_quickly

REPORT_SECONDS = 1.0
# Thirty halvings from the first scale. No loss needs that, so its gradients are not finite at any scale.
LEAST_LOSS_SCALE = 2**-14


def is_pause_requested(runtime: RuntimeConfig) -> bool:
    try:
        return bool(runtime.pause_marker.read_bytes())
    except FileNotFoundError:
        return False


class Trainee(Protocol):
    """What the supervisor needs of whatever takes the steps."""

    stage: StageSettings
    steps_done: int
    """The steps of this stage so far, including the one that has just ended."""
    curves: Curves

    @property
    def scored_dehazer(self) -> Dehazer: ...

    @property
    def device(self) -> torch.device: ...

    def free_memory(self) -> None: ...


@dataclass(eq=False)
class Supervisor:
    method: Trainee
    job: Job
    deadline: float
    runtime: RuntimeConfig
    report: Callable[[Update], None]
    validate: Callable[[], Scored]
    save: Callable[[], None]
    pulse: Pulse
    unsent: list[CurvePoint]
    """The points that no update has carried yet. The caller puts them in checkpoints and in the outcome."""

    def __post_init__(self) -> None:
        stage = self.method.stage
        sizes = {name: list(map(each.size, range(len(each)))) for name, each in self._readers().items()}
        self._validations = plan_validations(stage, self.runtime.validate_every, sizes)
        self._sampled = {*evenly(stage.steps, self.job.curve_points), *self._validations.quick}
        self._first_step = self._timed_step = self.method.steps_done
        self.method.curves.is_sampled = self._first_step + 1 in self._sampled
        self._reported = self._saved = self._looked = time.monotonic()
        self._timed = time.perf_counter()
        self.last_loss: float | None = None
        """The loss of the latest point. Unlike that of an update, it does not depend on the clock."""

    @property
    def taken(self) -> int:
        return self.method.steps_done - self._first_step

    def after_step(self) -> None:
        self.pulse.step()
        step, curves = self.method.steps_done, self.method.curves
        if step == self._first_step + 1:
            # The first step includes the start-up, and perhaps compiling, so the speed is timed from its end.
            self._timed_step, self._timed = step, time.perf_counter()
        if curves.is_sampled:
            self._end_point(step)
        curves.is_sampled = step + 1 in self._sampled
        reporting, saving, pausing = ranks.broadcast(self._due)
        is_last, validating = step == self.job.last_step, step in self._validations.whole
        # Reading the curves waits for the GPU, so they are read only when something depends on the loss.
        if not (validating or saving or is_last or reporting):
            return
        loss = self._read_curves()
        if is_last:
            return
        means = None
        # Saving comes first, so that a validation that crashes or is killed costs no training.
        if saving or validating:
            with self._aside():
                self.save()
                self._saved = time.monotonic()
                if validating:
                    self.method.free_memory()
                try:
                    means = mean_scores([self.validate().scores]) if validating else None
                except PausedError:
                    pausing = True
        points, self.unsent[:] = list(self.unsent), []
        step += self.job.earlier_steps
        self.report(Update(step=step, taken=self.taken, loss=loss, means=means, points=points))
        self._reported = time.monotonic()
        if pausing:
            raise PausedError

    def _readers(self) -> dict[str, PairReader]:
        return validation_readers(self.runtime, progress=self.pulse.beat)

    def _end_point(self, step: int) -> None:
        method, now = self.method, time.perf_counter()
        if step > self._timed_step:
            method.curves.log(SPEED, (step - self._timed_step) / (now - self._timed))
        self._timed_step, self._timed = step, now
        if step in self._validations.quick:
            with self._aside(), self.pulse.during("scoring a few crops"):
                method.free_memory()
                dehazer, crops = method.scored_dehazer, self._validations.crops
                validate_quickly(dehazer, self._readers(), method.stage, crops, method.device, method.curves)
        method.curves.end_point(self.job.earlier_steps + step)

    def _read_curves(self) -> float | None:
        """Return the mean loss since the last call, if those steps had one, and check it."""
        loss, points = self.method.curves.read()
        self.unsent += points
        if loss is not None and not math.isfinite(loss):
            is_half = self.method.stage.precision == "float16"
            hint = ". float16 overflows above 65,504, so try bfloat16 or float32" if is_half else ""
            raise DivergedError(f"the loss is {loss}{hint}")
        scales = (scale for p in points for name, scale in p.values.items() if name.startswith(LOSS_SCALE))
        if min(scales, default=1) < LEAST_LOSS_SCALE:
            raise DivergedError("the gradients are not finite at any loss scale, so every step is skipped")
        for point in points:
            self.last_loss = point.values.get(LOSS, self.last_loss)
        return loss

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """Keep the block out of the training's speed, and out of its random numbers."""
        began, state = time.perf_counter(), random_state(self.method.device)
        yield
        restore_random_state(state, self.method.device)
        self._timed += time.perf_counter() - began

    def _due(self) -> tuple[bool, bool, bool]:
        """Whether it is time to report, to save and to pause."""
        now = time.monotonic()
        pausing = self.taken == self.job.allowed_steps or now >= self.deadline
        if now - self._looked >= REPORT_SECONDS:
            self._looked = now
            pausing |= is_pause_requested(self.runtime)
        saving = pausing or now - self._saved >= self.runtime.checkpoint_seconds
        return now - self._reported >= REPORT_SECONDS, saving, pausing
