"""Learning from pairs."""

from torch import Tensor

from lightning_modules.methods import METHODS
from lightning_modules.methods.base import TrainingMethod
from lightning_modules.tensors import Pairs


@METHODS.register("supervised")
class Supervised(TrainingMethod):
    """The output for the hazy image is compared with the clear one."""

    def loss(self, pairs: Pairs) -> Tensor:
        return self.compare(self.predict(self.network, pairs.hazy), pairs)
