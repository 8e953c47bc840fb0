"""Runs a model plugin, which is any `nn.Module` from images to images."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from data_shards.common.plugins.adapter import Adapter, described
from lightning_modules.dehazer import Dehazer, Part, Prediction
from lightning_modules.layers.outputs import OutputChoice, OutputError, OutputKey
from lightning_modules.layers.padding import SizeRule, crop_like, round_up
from lightning_modules.layers.pixel_range import UNIT, PixelRange, from_unit, to_unit
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.lightning_module import lightning_of, own_parts


@NETWORKS.adapts_plugins
class PluginNetwork(Adapter, Dehazer):
    class Extras(Adapter.Extras):
        pad_to: PositiveInt = 1
        """The input is padded by reflection to a multiple of this, and the output is cropped back."""

    class Optionals(Adapter.Optionals):
        input_range: PixelRange = UNIT
        output_range: PixelRange | None = None
        """None means the input's range."""
        output_key: OutputKey | None = None
        """Which of several outputs is the result."""
        also_supervise: list[OutputKey] | None = None
        """The other outputs that the loss supervises. None means the smaller images."""

        @model_validator(mode="after")
        def _spelt_one_way(self) -> Self:
            if self.output_range == self.input_range:
                self.output_range = None
            return self

    inputs = 0
    reserved = ("name", "before", "after")

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.network: nn.Module = self.instance(options)
        if not isinstance(self.network, nn.Module):
            raise self.target.fault(
                f"returned {described(self.network)}. A model must be a `torch.nn.Module`."
            )
        chosen: PluginNetwork.Optionals = self.optionals(options)
        self.input_range, self.output_range = chosen.input_range, chosen.output_range or chosen.input_range
        self._from_unit, self._to_unit = from_unit(self.input_range), to_unit(self.output_range)
        self._choice = OutputChoice(chosen.output_key, chosen.also_supervise)
        self._is_lightning = lightning_of(self.network) is not None
        self._size = SizeRule(options["pad_to"], options["pad_to"])
        self._learns = {name: each.requires_grad for name, each in self.network.named_parameters()}

    @classmethod
    def takes_ranges(cls) -> bool:
        """False if the plugin has an argument of its own with a range option's name."""
        return {"input_range", "output_range"} <= set(cls.optional_names())

    def forward(self, hazy: Tensor) -> Tensor:
        return self.predict(hazy).image

    def predict(self, hazy: Tensor) -> Prediction:
        raw = self.in_own_range(self._from_unit(hazy))
        return Prediction(self._to_unit(raw.image), [self._to_unit(each) for each in raw.smaller])

    def in_own_range(self, image: Tensor) -> Prediction:
        """Run the network on an image that is already in its range, and leave the outputs in theirs."""
        if self._size.multiple == 1:
            return self._checked(image)
        padded = self._size.pad(image)
        whole = self._checked(padded)
        smaller = [_without_padding(each, image, padded) for each in whole.smaller]
        return Prediction(crop_like(whole.image, image), smaller)

    def _checked(self, image: Tensor) -> Prediction:
        # A copy in the usual layout: `view` refuses channels-last memory, and some networks work in place.
        copy = image.clone(memory_format=torch.contiguous_format)
        if self._is_lightning and self.network.device != image.device:
            self.network.to(image.device)  # Moving its parent does not update its `self.device`.
        forward, shape, is_compiling = self.network.forward, tuple(image.shape), torch.compiler.is_compiling()
        with nullcontext() if is_compiling else self.target.blamed(f"on an input of shape {shape}", forward):
            outputs = self.network(copy)
        try:
            result = self._choice.result(outputs, image, self.training)
            others = self._choice.supervised(outputs, image, result) if self.training else []
        except OutputError as error:
            message = f"returned {described(outputs)} for an input of shape {shape}. {error}"
            raise self.target.fault(message, forward) from None
        return Prediction(result, others)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Keep frozen the parameters that the plugin's constructor froze."""
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(requires_grad and self._learns.get(name, True))
        return self

    def parts(self) -> dict[str, Part]:
        return own_parts(self, self.network) or (super().parts() if any(self._learns.values()) else {})

    def published_part(self) -> nn.Module:
        return self.network


def _without_padding(output: Tensor, image: Tensor, padded: Tensor) -> Tensor:
    """Crop a smaller output of the `padded` image to the part that shows the `image`."""
    for dim in (2, 3):
        whole = padded.shape[dim]
        output = output.narrow(dim, 0, round_up(output.shape[dim] * image.shape[dim], whole) // whole)
    return output
