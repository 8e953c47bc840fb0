"""Training on pairs: directly, or by distillation from a teacher."""

from torch import Tensor

from lightning_modules.methods import METHODS
from lightning_modules.methods.base import TrainingMethod
from lightning_modules.tensors import Pairs


@METHODS.register("supervised")
class Supervised(TrainingMethod):
    """Compares the output for the hazy image with the clear image."""

    def loss(self, pairs: Pairs) -> Tensor:
        return self.compare(self.predict(self.network, pairs.hazy), pairs)
