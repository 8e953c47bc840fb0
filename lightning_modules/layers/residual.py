"""Layers with a skip around them."""

from torch import Tensor, nn


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x.add(super().forward(x))
