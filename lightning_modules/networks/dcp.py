"""He, Sun and Tang: "Single Image Haze Removal Using Dark Channel Prior" (CVPR 2009).

A guided filter takes the place of the paper's soft matting.
"""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from lightning_modules.layers.haze_physics import airlight, dark_channel, grey, guided_filter, recover
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.identity import Untrained


@NETWORKS.register("dcp")
class DarkChannelPrior(Untrained):
    """Dark channel prior with a guided filter; needs no training."""

    def __init__(
        self,
        strength: Annotated[float, Field(ge=0, le=1)] = 0.95,
        radius: NonNegativeInt = 7,
        airlight_share: Annotated[float, Field(gt=0, le=1)] = 0.001,
        guide_radius: NonNegativeInt = 30,
        guide_epsilon: PositiveFloat = 1e-4,
        floor: Annotated[float, Field(gt=0, le=1)] = 0.1,
    ) -> None:
        super().__init__()
        self.strength, self.radius, self.airlight_share = strength, radius, airlight_share
        self.guide_radius, self.guide_epsilon, self.floor = guide_radius, guide_epsilon, floor

    def forward(self, hazy: Tensor) -> Tensor:
        return recover(hazy, *self._haze(hazy), self.floor).clamp(0, 1)

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        return {"transmission": self._haze(hazy)[0]}

    def _haze(self, hazy: Tensor) -> tuple[Tensor, Tensor]:
        """The transmission and the airlight."""
        light = airlight(hazy, dark_channel(hazy, self.radius), self.airlight_share)
        rough = 1 - self.strength * dark_channel(hazy / light.clamp(min=1 / 255), self.radius)
        return guided_filter(grey(hazy), rough, self.guide_radius, self.guide_epsilon), light
