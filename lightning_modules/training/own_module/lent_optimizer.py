"""Gives the sweep file's optimiser and schedule to a LightningModule that has no `configure_optimizers`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lightning_modules.jobs.schema import StageSettings
from lightning_modules.methods.stepper import ScheduledOptimizer
from lightning_modules.networks.lightning_module import lightning_of
from lightning_modules.training.trainer import callback_of


@contextmanager
def lending_optimizer(module: Any, stage: StageSettings, steps_done: Callable[[], int]) -> Iterator[Any]:
    """Yield the callback that sets the learning rate before each step."""
    built: list[ScheduledOptimizer] = []

    def configure_optimizers() -> torch.optim.Optimizer:
        built.append(ScheduledOptimizer(stage, module.parameters()))
        # A schedule catches up before Lightning restores the groups, since it may change them.
        built[0].set_rate(max(0, steps_done() - 1))
        return built[0].optimizer

    module.configure_optimizers = configure_optimizers
    try:
        lightning: Any = lightning_of(module)
        yield callback_of(lightning, on_train_batch_start=lambda *_: built[0].set_rate(steps_done()))
    finally:
        del module.configure_optimizers
