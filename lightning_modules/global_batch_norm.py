"""Batch normalisation over the crops of all ranks. torch's SyncBatchNorm refuses the CPU, and so any test."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from lightning_modules import ranks


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return ranks.summed(tensor)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return ranks.summed(gradients[0])


class GlobalBatchNorm(nn.BatchNorm2d):
    counted = True
    """False while this rank only keeps the others company, with a crop that is no part of their piece."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        exact = x.float()
        # Doubles, since a mean of squares less a squared mean cancels badly.
        variance, mean = (each.double() for each in torch.var_mean(exact, (0, 2, 3), correction=0))
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        size, total, squares = _SumOverRanks.apply(moments * (self.counted * x[:, 0].numel()))
        mean = total / size
        variance = squares / size - mean.square()
        self._track(mean, variance * size / (size - 1))
        scale: Tensor = (variance + self.eps).rsqrt().float()[:, None, None]
        centred: Tensor = exact - mean.float()[:, None, None]
        if not self.affine:
            return (centred * scale).to(x.dtype)
        return torch.addcmul(self.bias[:, None, None], centred, scale * self.weight[:, None, None]).to(
            x.dtype
        )

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor) -> None:
        cast(Tensor, self.num_batches_tracked).add_(1)
        for running, latest in ((self.running_mean, mean), (self.running_var, variance)):
            cast(Tensor, running).lerp_(latest.float(), cast(float, self.momentum))


def make_global(network: nn.Module) -> list[GlobalBatchNorm]:
    """Convert the layers that are learning, in place and with no change to the state dict."""
    norms = [each for each in network.modules() if type(each) is nn.BatchNorm2d and each.training]
    for norm in norms:
        norm.__class__ = GlobalBatchNorm
    return cast(list[GlobalBatchNorm], norms)
