"""Runs a model plugin, which is any `nn.Module` from images to images."""

from collections.abc import Mapping
from typing import Any, Self, cast

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from data_shards.common.plugins.adapter import Adapter, described
from lightning_modules.dehazer import Dehazer, Part
from lightning_modules.layers.padding import SizeRule
from lightning_modules.networks import NETWORKS


@NETWORKS.adapts_plugins
class PluginNetwork(Adapter, Dehazer):
    class Extras(Adapter.Extras):
        pad_to: PositiveInt = 1
        """The input is padded by reflection to a multiple of this, and the output is cropped back."""

    inputs = 0
    reserved = ("name", "before", "after")

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.network: nn.Module = self.instance(options)
        if not isinstance(self.network, nn.Module):
            raise self.target.fault(
                f"returned {described(self.network)}. A model must be a `torch.nn.Module`."
            )
        self._size = SizeRule(options["pad_to"], options["pad_to"])
        self._learns = {name: each.requires_grad for name, each in self.network.named_parameters()}

    def forward(self, hazy: Tensor) -> Tensor:
        return self._checked(hazy) if self._size.multiple == 1 else self._size.apply(self._checked, hazy)

    def _checked(self, hazy: Tensor) -> Tensor:
        # A copy in the usual layout: `view` refuses channels-last memory, and some networks work in place.
        image = hazy.clone(memory_format=torch.contiguous_format)
        if torch.compiler.is_compiling():
            return cast(Tensor, self.network(image))
        forward, shape = self.network.forward, tuple(hazy.shape)
        with self.target.blamed(f"on an input of shape {shape}", forward):
            output = self.network(image)
        if not (isinstance(output, Tensor) and output.shape == shape and output.is_floating_point()):
            raise self.target.fault(
                f"returned {described(output)} for an input of shape {shape}. "
                "Return one floating-point tensor of the input's shape.",
                forward,
            )
        return output

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Keep frozen the parameters that the plugin's constructor froze."""
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(requires_grad and self._learns.get(name, True))
        return self

    def parts(self) -> dict[str, Part]:
        return super().parts() if any(self._learns.values()) else {}

    def published_part(self) -> nn.Module:
        return self.network
