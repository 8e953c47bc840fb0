"""What happens between steps: reports, the divergence check, validation and checkpoints."""

import math
import time
from collections.abc import Callable
from statistics import fmean

from pytorch_lightning import Callback, LightningModule, Trainer

from lightning_modules.methods.base import TrainingMethod
from lightning_modules.scoring import DivergedError, Scored
from lightning_modules.settings import Update, Workplace

REPORT_SECONDS = 1.0


def validation_interval(steps: int, asked: int | None) -> int:
    """Ten points on a long run's curve. In a short one, validation would cost more than training."""
    return asked or max(1000, steps // 10)


class Supervisor(Callback):
    def __init__(
        self,
        method: TrainingMethod,
        workplace: Workplace,
        report: Callable[[Update], None],
        validate: Callable[[], Scored],
        save: Callable[[], None],
    ) -> None:
        self._method = method
        self._workplace = workplace
        self._report = report
        self._validate = validate
        self._save = save
        self._reported = self._saved = time.monotonic()
        self.last_loss: float | None = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object) -> None:
        step, steps, now = self._method.steps_done, self._method.stage.steps, time.monotonic()
        validating = step % validation_interval(steps, self._workplace.validate_every) == 0
        saving = now - self._saved >= self._workplace.checkpoint_seconds
        # Reading the loss waits for the GPU, so it is read only when something depends on it.
        if not (validating or saving or step == steps or now - self._reported >= REPORT_SECONDS):
            return
        loss = self._method.take_mean_loss()
        if not math.isfinite(loss):
            raise DivergedError(f"the loss is {loss}")
        self.last_loss = loss
        if step == steps:
            return
        means = None
        if validating:
            scores = self._validate().scores
            means = {
                source: {name: fmean(each) for name, each in scores[source].items()} for source in scores
            }
        self._report(Update(step=step, loss=loss, means=means))
        self._reported = time.monotonic()
        if saving:
            self._save()
            self._saved = time.monotonic()
