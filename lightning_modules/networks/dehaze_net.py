"""Cai et al., "DehazeNet: An End-to-End System for Single Image Haze Removal" (TIP 2016).

Its authors train on patches of known transmission. Here it learns from pairs, through the inversion.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer
from lightning_modules.layers.convolutions import start_near
from lightning_modules.layers.haze_physics import grey, guided_filter, highest, recover
from lightning_modules.layers.inward_clamp import inward_clamp
from lightning_modules.layers.padding import mirror
from lightning_modules.layers.whole_image import of_whole_image
from lightning_modules.networks import NETWORKS

MATLAB_NAMES = ("conv1", "conv3x3", "conv5x5", "conv7x7", "ip")
# The last layer sums 1,728 positive maxima, so an Adam step of 1e-3 could move t by a half. Its weights are
# kept this many times larger than the authors', and its input as much smaller.
DAMPING = 16


class SymmetricConvolution(nn.Conv2d):
    """Pads as MATLAB does: the edge pixel repeats, and an even kernel reaches further forward."""

    def forward(self, x: Tensor) -> Tensor:
        margin = self.kernel_size[0] - 1
        for dim in (2, 3):
            x = mirror(x, dim, margin // 2, x.shape[dim] + margin, repeat_edge=True)
        return super().forward(x)


@NETWORKS.register("dehaze_net")
class DehazeNet(Dehazer):
    """DehazeNet: a small network estimates transmission, and the scattering model is inverted."""

    def __init__(self) -> None:
        super().__init__()
        self.features = SymmetricConvolution(3, 16, 5)
        self.scales = nn.ModuleList(
            start_near(SymmetricConvolution(4, 16, kernel), scale=0.1) for kernel in (3, 5, 7)
        )
        self.output = start_near(SymmetricConvolution(48, 1, 6), 0.75)
        # Start at t = 1 - dark channel / 2, so that the airlight comes from hazy pixels at once.
        with torch.no_grad():
            self.features.weight[:4] = 0
            self.features.get_parameter("bias")[:4] = 0
            self.features.weight[range(4), [0, 1, 2, 2], 2, 2] = -1
            self.scales[0].get_parameter("weight")[0, 0, 1, 1] = 1
            self.output.weight[0, 0, 2, 2] = DAMPING / 2

    def forward(self, hazy: Tensor) -> Tensor:
        return recover(hazy, *self._haze(hazy), floor=0)

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        return {"transmission": self._haze(hazy)[0]}

    def _haze(self, hazy: Tensor) -> tuple[Tensor, Tensor]:
        """The refined transmission and the airlight."""
        transmission = self.transmission(hazy)
        candidates = highest(hazy, -transmission, 0.01)[..., None]
        brightness = grey(candidates)
        brightest = (brightness == brightness.amax(2, keepdim=True)).to(candidates.dtype)
        light = (candidates * brightest).sum(2, keepdim=True) / brightest.sum(2, keepdim=True)
        refined = guided_filter(grey(hazy), transmission, radius=50, epsilon=1e-3)
        return inward_clamp(refined, 0.1), of_whole_image(light)

    def transmission(self, hazy: Tensor) -> Tensor:
        """The network's own estimate, before the guided filter."""
        x = self.features(hazy - 0.5).unflatten(1, (4, 4)).amax(2)
        x = torch.cat([scale(x) for scale in self.scales], 1)
        return inward_clamp(self.output(F.max_pool2d(x, 7, 1, 3) / DAMPING), 0, 1)

    def convert_published(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """MATLAB stores a kernel as input x tap x output, with the taps column by column."""
        converted = {}
        for layer, own in zip(MATLAB_NAMES, (self.features, *self.scales, self.output), strict=True):
            weights, biases = f"weights_{layer}", f"biases_{layer}"
            outputs, inputs, side, _ = own.get_parameter("weight").shape
            for name, shape in ((weights, (inputs, side * side, outputs)), (biases, (outputs,))):
                if name not in tensors or tensors[name].squeeze().shape != torch.empty(shape).squeeze().shape:
                    raise InputError(f"it lacks '{name}' of shape {shape}")
            converted[weights] = tensors[weights].reshape(inputs, side, side, outputs).permute(3, 0, 2, 1)
            converted[biases] = tensors[biases]
        converted["weights_ip"] = converted["weights_ip"] * DAMPING
        return converted
