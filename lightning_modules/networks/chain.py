"""A network with an untrained enhancer before it, after it, or both."""

import torch
from torch import Tensor

from lightning_modules.dehazer import Dehazer, Part, TrainingShape


class Chain(Dehazer):
    """The network is trained on the output of `before`. `after` is applied only outside training."""

    def __init__(self, before: Dehazer | None, network: Dehazer, after: Dehazer | None) -> None:
        super().__init__()
        self.before = before
        self.network = network
        self.after = after
        self.runs_on_host = all(link.runs_on_host for link in (before, network, after) if link is not None)

    def enhance_input(self, hazy: Tensor) -> Tensor:
        if self.before is None:
            return hazy
        with torch.no_grad():
            enhanced: Tensor = self.before(hazy)
        return enhanced.clamp(0, 1)

    def forward(self, hazy: Tensor) -> Tensor:
        output: Tensor = self.network(self.enhance_input(hazy))
        return output if self.after is None else self.after(output.clamp(0, 1))

    def label(self, hazy: Tensor, clear: Tensor) -> list[dict[str, str]]:
        return self.network.label(self.enhance_input(hazy), self.enhance_input(clear))

    def parts(self) -> dict[str, Part]:
        return self.network.parts()

    def check_training(self, shape: TrainingShape) -> None:
        self.network.check_training(shape)

    def load_pretrained(self) -> None:
        self.network.load_pretrained()

    def parameter_count(self) -> int:
        return self.network.parameter_count()
