"""Li et al., "AOD-Net: All-in-One Dehazing Network" (ICCV 2017)."""

from lightning_modules.layers.k_estimator import KEstimator, Layer
from lightning_modules.networks import NETWORKS

LAYERS = (
    Layer(reads=(0,), kernel=1, width=3),
    Layer(reads=(1,), kernel=3, width=3),
    Layer(reads=(1, 2), kernel=5, width=3),
    Layer(reads=(2, 3), kernel=7, width=3),
    Layer(reads=(1, 2, 3, 4), kernel=3, width=3),
)


@NETWORKS.register("aod_net")
class AODNet(KEstimator):
    """AOD-Net: five tiny convolutions estimate the scattering model in one term."""

    def __init__(self) -> None:
        super().__init__(LAYERS)
