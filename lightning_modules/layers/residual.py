"""Layers with a skip around them."""

from torch import Tensor, nn


class Residual(nn.Sequential):
    """Runs its layers in order, and adds the input to the result."""

    def forward(self, x: Tensor) -> Tensor:
        branch = x
        for layer in self:
            branch = layer(branch)
        return x + branch
