"""Turns a user's loss and `self.log` values into the trial's curves."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from lightning_modules.jobs.schema import GRADIENT_NORM, LEARNING_RATE, LOSS, LOSS_SCALE, SPEED
from lightning_modules.methods.curves import Curves
from lightning_modules.training.trainer import callback_of, extended


class ModuleLogs:
    """`logger` and `callback` go to the Trainer. Nothing here waits for the device during a step."""

    def __init__(self, lightning: ModuleType, curves: Curves) -> None:
        self._curves = curves
        self._losses: list[Tensor] = []
        self._backpropagated: list[Tensor] = []
        self._sent_to_logger: set[str] = set()
        self.logger = extended(lightning.loggers.Logger, _Logger)()
        self.logger.receive = self._receive
        self.callback = callback_of(
            lightning,
            on_before_backward=self._note_backward,
            on_before_optimizer_step=self._note_optimizer,
            on_train_batch_end=self._note_loss,
        )

    def end_step(self, trainer: Any) -> None:
        if losses := self._losses:
            # Lightning has already divided each micro-batch's loss by their number.
            self._curves.add_loss(sum(losses[1:], losses[0]))
        self._losses = []
        if trainer.scaler and self._curves.is_sampled:
            self._curves.log(LOSS_SCALE, trainer.scaler.get_scale())
        for name, value in trainer.logged_metrics.items():
            if name not in self._sent_to_logger:
                self._log(name, value)

    def _receive(self, values: Mapping[str, float]) -> None:
        """Take the values of an epoch or a validation. Lightning keeps them among those of later steps."""
        self._sent_to_logger.update(values)
        for name, value in values.items():
            self._log(name, value)

    def _log(self, name: str, value: Tensor | float) -> None:
        is_ours = name in (LOSS, LEARNING_RATE, GRADIENT_NORM, SPEED) or name.startswith(LOSS_SCALE)
        self._curves.log(f"logged/{name}" if is_ours else name, value)

    def _note_backward(self, trainer: Any, module: Any, loss: Tensor) -> None:
        if not module.automatic_optimization:
            loss = loss.detach().float().mean()
            self._backpropagated.append(
                loss / trainer.scaler.scale(torch.ones_like(loss)) if trainer.scaler else loss
            )

    def _note_loss(self, trainer: Any, module: Any, outputs: Mapping[str, Any] | None, *_: object) -> None:
        """A manual `training_step` often returns nothing. Its loss is then all that it backpropagated."""
        returned = (outputs or {}).get("loss")
        self._losses += self._backpropagated if returned is None else [returned.float().mean()]
        self._backpropagated = []

    def _note_optimizer(self, trainer: Any, module: Any, optimizer: torch.optim.Optimizer) -> None:
        if self._curves.is_sampled and optimizer in trainer.optimizers:
            index = trainer.optimizers.index(optimizer)
            self._curves.log_optimizer(optimizer, f"/{index + 1}" if index else "")


class _Logger:
    """The module's `self.logger`, a mixin for Lightning's Logger."""

    name = "hazesweep"
    version = 0
    save_dir = ""
    receive: Any

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.receive(metrics)

    def log_hyperparams(self, *_: object, **__: object) -> None:
        """The record already holds the module's arguments."""

    @property
    def experiment(self) -> Any:
        raise AttributeError(
            "`self.logger.experiment` is not available, because hazesweep's logger keeps only numbers. "
            "Use `self.log`, or test the logger's type first"
        )
