"""Adam, AdamW and SGD."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.optim import Optimizer

from data_shards.errors import InputError
from lightning_modules.jobs.schema import Optimisation
from lightning_modules.methods.optimizers import OPTIMIZERS
from lightning_modules.methods.optimizers.base import OptimizerFactory

Decay = Annotated[float, Field(ge=0, lt=1)]


@OPTIMIZERS.register("adam")
class Adam(OptimizerFactory):
    kind: ClassVar[type[torch.optim.Adam]] = torch.optim.Adam

    def __init__(
        self,
        betas: Annotated[list[Decay], Field(min_length=2, max_length=2)] | None = None,
        eps: PositiveFloat = 1e-8,
        amsgrad: bool = False,
    ) -> None:
        self._betas, self._eps, self._amsgrad = betas, eps, amsgrad

    def build(self, parameters: list[Tensor], settings: Optimisation, momentum: float) -> Optimizer:
        first, second = self._betas or (momentum, 0.999)
        return self.kind(
            parameters,
            settings.lr,
            (first, second),
            self._eps,
            settings.weight_decay,
            self._amsgrad,
            fused=True,
        )


@OPTIMIZERS.register("adamw")
class AdamW(Adam):
    kind = torch.optim.AdamW


@OPTIMIZERS.register("sgd")
class Sgd(OptimizerFactory):
    def __init__(self, momentum: Decay | None = None, dampening: Decay = 0.0, nesterov: bool = False) -> None:
        if nesterov and (momentum == 0 or dampening):
            raise InputError("this needs a momentum above 0 and no dampening. Remove it.", ("nesterov",))
        self._momentum, self._dampening, self._nesterov = momentum, dampening, nesterov

    def build(self, parameters: list[Tensor], settings: Optimisation, momentum: float) -> Optimizer:
        momentum = momentum if self._momentum is None else self._momentum
        return torch.optim.SGD(
            parameters, settings.lr, momentum, self._dampening, settings.weight_decay, self._nesterov
        )
