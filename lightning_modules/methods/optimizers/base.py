"""What a training method needs of an optimiser's entry in the registry."""

from torch import Tensor
from torch.optim import Optimizer

from lightning_modules.jobs.schema import Optimisation

USUAL_MOMENTUM = 0.9


class OptimizerFactory:
    """Holds an optimiser's options, which are its constructor's arguments."""

    def build(self, parameters: list[Tensor], settings: Optimisation, momentum: float) -> Optimizer:
        """`momentum` is the training method's default, for an optimiser whose options do not set one."""
        raise NotImplementedError
