"""The identity baseline, and the base class of models that need no training."""

from torch import Tensor

from lightning_modules.dehazer import Dehazer, Part
from lightning_modules.networks import NETWORKS


class Untrained(Dehazer):
    def parts(self) -> dict[str, Part]:
        return {}


@NETWORKS.register("identity")
class Identity(Untrained):
    """The baseline: returns the hazy image unchanged."""

    def forward(self, hazy: Tensor) -> Tensor:
        return hazy
