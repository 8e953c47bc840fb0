"""Runs a loss plugin, which takes `(output, clear)` and returns a scalar tensor."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from data_shards.common.plugins.adapter import Adapter, called_function, described, takes
from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison, Loss


@LOSSES.adapts_plugins
class PluginLoss(Adapter, Loss):
    reserved = ("weight", "hazy")

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.loss = self.instance(options)
        self._takes_hazy = takes(self.loss, "hazy")

    def forward(self, comparison: Comparison) -> Tensor:
        output, clear, function = comparison.output, comparison.clear, called_function(self.loss)
        hazy = {"hazy": comparison.hazy.contiguous()} if self._takes_hazy else {}
        with self.target.blamed(f"on images of shape {tuple(output.shape)}", function):
            value = self.loss(output.contiguous(), clear.contiguous(), **hazy)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise self.target.fault(
                f"returned {described(value)}. Return one number as a tensor, such as a `.mean()`.", function
            )
        if torch.is_grad_enabled() and output.requires_grad and not value.requires_grad:
            raise self.target.fault(
                "returned a value without a gradient. Compute it from the output with torch.", function
            )
        return value.reshape(())
