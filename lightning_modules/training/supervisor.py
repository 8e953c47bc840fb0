"""The callback that runs between steps: progress reports, divergence checks, validation and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from pytorch_lightning import Callback, LightningModule, Trainer

from lightning_modules.distributed import ranks
from lightning_modules.jobs.heartbeat import Pulse
from lightning_modules.jobs.schema import Job, RuntimeConfig, Update, mean_scores
from lightning_modules.methods.base import TrainingMethod
from lightning_modules.scoring.sources import DivergedError, PausedError, Scored

REPORT_SECONDS = 1.0


def validation_interval(steps: int, asked: int | None) -> int:
    """Return `asked`, or else a tenth of the stage but at least 1,000 steps, since validation is slow."""
    return asked or max(1000, steps // 10)


def is_pause_requested(runtime: RuntimeConfig) -> bool:
    try:
        return bool(runtime.pause_marker.read_bytes())
    except FileNotFoundError:
        return False


@dataclass(eq=False)
class Supervisor(Callback):
    method: TrainingMethod
    job: Job
    deadline: float
    runtime: RuntimeConfig
    report: Callable[[Update], None]
    validate: Callable[[], Scored]
    save: Callable[[], None]
    pulse: Pulse

    def __post_init__(self) -> None:
        self._first_step = self.method.steps_done
        self._reported = self._saved = self._looked = time.monotonic()
        self.last_loss: float | None = None

    @property
    def taken(self) -> int:
        return self.method.steps_done - self._first_step

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object) -> None:
        self.pulse.step()
        step = self.method.steps_done
        reporting, saving, pausing = ranks.broadcast(self._due)
        is_last = step == self.job.last_step
        validating = step % validation_interval(self.method.stage.steps, self.runtime.validate_every) == 0
        # Reading the loss waits for the GPU, so it is read only when something depends on it.
        if not (validating or saving or is_last or reporting):
            return
        loss = self.method.take_mean_loss()
        if not math.isfinite(loss):
            raise DivergedError(f"the loss is {loss}")
        self.last_loss = loss
        if is_last:
            return
        # Saving comes first, so that a validation that crashes or is killed costs no training.
        if saving or validating:
            self.save()
            self._saved = time.monotonic()
        try:
            means = mean_scores([self.validate().scores]) if validating else None
        except PausedError:
            means, pausing = None, True
        self.report(Update(step=self.job.earlier_steps + step, taken=self.taken, loss=loss, means=means))
        self._reported = time.monotonic()
        if pausing:
            raise PausedError

    def _due(self) -> tuple[bool, bool, bool]:
        """Whether it is time to report, to save and to pause."""
        now = time.monotonic()
        pausing = self.taken == self.job.allowed_steps or now >= self.deadline
        if now - self._looked >= REPORT_SECONDS:
            self._looked = now
            pausing |= is_pause_requested(self.runtime)
        saving = pausing or now - self._saved >= self.runtime.checkpoint_seconds
        return now - self._reported >= REPORT_SECONDS, saving, pausing
