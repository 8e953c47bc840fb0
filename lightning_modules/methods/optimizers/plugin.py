"""Builds an optimiser plugin: a class or a function that takes the parameters and `lr`."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from data_shards.common.plugins.adapter import described
from lightning_modules.jobs.schema import Optimisation
from lightning_modules.methods.factory_plugin import FactoryPlugin
from lightning_modules.methods.optimizers import OPTIMIZERS
from lightning_modules.methods.optimizers.base import OptimizerFactory

OWN_LOOP = "Train with it in a LightningModule of your own."


@OPTIMIZERS.adapts_plugins
class PluginOptimizer(FactoryPlugin, OptimizerFactory):
    reserved = ("lr",)

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options

    def build(self, parameters: list[Tensor], settings: Optimisation, momentum: float) -> Optimizer:
        optimizer, fault = self.call(parameters, self._options, lr=settings.lr), self.target.fault
        if not isinstance(optimizer, Optimizer):
            raise fault(f"gave {described(optimizer)}. Name a torch.optim.Optimizer, or a function for one.")
        arguments = inspect.signature(optimizer.step).parameters.values()
        if needed := [each.name for each in arguments if self.is_required(each)]:
            raise fault(f"needs `{needed[0]}` at each step, which hazesweep cannot give it. {OWN_LOOP}")
        if getattr(optimizer, "is_second_order", False):
            raise fault(f"needs second derivatives, which hazesweep does not compute. {OWN_LOOP}")
        if callable(getattr(optimizer, "eval", None)):
            raise fault("swaps the weights in `eval()`, which scoring does not call. Choose another.")
        return optimizer
