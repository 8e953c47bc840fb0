"""Ullah et al., "Light-DehazeNet" (TIP 2021), without the colour step that follows the network."""

from lightning_modules.layers.k_estimator import KEstimator, Layer
from lightning_modules.networks import NETWORKS

LAYERS = (
    Layer(reads=(0,), kernel=1, width=8),
    Layer(reads=(1,), kernel=3, width=8),
    Layer(reads=(2,), kernel=5, width=8),
    Layer(reads=(1, 3), kernel=7, width=16),
    Layer(reads=(4,), kernel=3, width=16),
    Layer(reads=(5,), kernel=3, width=16),
    Layer(reads=(4, 6), kernel=3, width=32),
    Layer(reads=(2, 5, 7), kernel=3, width=3),
)


@NETWORKS.register("ld_net")
class LightDehazeNet(KEstimator):
    """Light-DehazeNet: a deeper and wider AOD-Net."""

    def __init__(self) -> None:
        super().__init__(LAYERS)
