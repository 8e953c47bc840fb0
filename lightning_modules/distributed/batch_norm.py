"""Batch normalisation over the crops of all ranks: torch's SyncBatchNorm on GPUs, and ours on the CPU."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_modules.distributed import ranks


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return ranks.summed(tensor)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return ranks.summed(gradients[0])


class GpuBatchNorm(nn.SyncBatchNorm):
    """`SyncBatchNorm` that can also leave this rank's input out of the statistics."""

    process_group = None
    counted = True
    """False while this rank holds only a dummy sample, with which it joins the others' all-reduce."""

    def forward(self, x: Tensor) -> Tensor:
        if self.counted or not self.training:
            return super().forward(x)
        # torch leaves out a rank whose input is empty. Such a rank sends its zeros in its input's dtype.
        joined = super().forward(x[:0].float()).sum()
        # The later layers still need an input. Its values do not matter, because its loss counts for nothing.
        return F.group_norm(x, 1) + joined.to(x.dtype)


class CpuBatchNorm(nn.BatchNorm2d):
    """Synchronised batch norm for ranks on the CPU, which `SyncBatchNorm` does not support."""

    counted = True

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
        weight, bias = self.weight[:, None, None], self.bias[:, None, None]
        return torch.addcmul(bias, centred, scale * weight).to(x.dtype)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor) -> None:
        cast(Tensor, self.num_batches_tracked).add_(1)
        for running, latest in ((self.running_mean, mean), (self.running_var, variance)):
            cast(Tensor, running).lerp_(latest.float(), cast(float, self.momentum))


def synchronise_batch_norm(network: nn.Module, device: torch.device) -> list[GpuBatchNorm | CpuBatchNorm]:
    """Synchronise the batch norm layers that are training, in place and with no change to the state dict.

    torch's `convert_sync_batchnorm` also replaces subclasses, and so would drop the activation of timm's.
    """
    on_cpu = device.type == "cpu"
    kinds = (nn.BatchNorm2d,) if on_cpu else (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    norms = [each for each in network.modules() if type(each) in kinds and each.training]
    for norm in norms:
        norm.__class__ = CpuBatchNorm if on_cpu else GpuBatchNorm
    return cast(list[GpuBatchNorm | CpuBatchNorm], norms)
