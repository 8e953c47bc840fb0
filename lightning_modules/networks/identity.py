"""The baseline that every dehazer has to beat, and the base of those that need no training."""

from torch import Tensor

from lightning_modules.dehazer import Dehazer, Part
from lightning_modules.networks import NETWORKS


class Untrained(Dehazer):
    def parts(self) -> dict[str, Part]:
        return {}


@NETWORKS.register("identity")
class Identity(Untrained):
    """The hazy image, unchanged."""

    def forward(self, hazy: Tensor) -> Tensor:
        return hazy
