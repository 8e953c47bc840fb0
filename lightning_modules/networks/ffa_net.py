"""Qin et al., "FFA-Net: Feature Fusion Attention Network for Single Image Dehazing" (AAAI 2020)."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from lightning_modules.dehazer import Dehazer
from lightning_modules.layers.convolutions import conv, start_near
from lightning_modules.layers.feature_attention import FeatureAttentionBlock, Gate, Standardise, global_mean
from lightning_modules.networks import NETWORKS

WIDTH = 64
GROUPS = 3


@NETWORKS.register("ffa_net")
class FFANet(Dehazer):
    """FFA-Net: three groups of channel- and pixel-attention blocks at full resolution."""

    def __init__(self, blocks: PositiveInt = 19) -> None:
        super().__init__()
        self.groups = nn.ModuleList()
        for _ in range(GROUPS):
            layers = [FeatureAttentionBlock(WIDTH) for _ in range(blocks)]
            self.groups.append(nn.Sequential(*layers, start_near(conv(WIDTH, WIDTH, 3))))
        self.group_gate = Gate(GROUPS * WIDTH, 4, GROUPS * WIDTH)
        self.pixel_gate = Gate(WIDTH, WIDTH // 8, 1)
        self.standardise = Standardise()
        self.head = conv(3, WIDTH, 3)
        self.tail = conv(WIDTH, WIDTH, 3)
        self.output = conv(WIDTH, 3, 3)
        self._start_as_identity()

    def forward(self, hazy: Tensor) -> Tensor:
        # Channels-last, oneDNN takes four times as long over the weight gradients of these wide layers.
        standardised = self.standardise(hazy.contiguous() if self.training and hazy.is_cpu else hazy)
        x = self.head(standardised)
        results = []
        for group in self.groups:
            x = x + group(x)
            results.append(x)
        weights = self.group_gate(torch.cat([global_mean(result) for result in results], 1)).chunk(GROUPS, 1)
        fused = weights[0] * results[0] + weights[1] * results[1] + weights[2] * results[2]
        image: Tensor = self.output(self.tail(fused * self.pixel_gate(fused))) + standardised
        return image

    @torch.no_grad()
    def _start_as_identity(self) -> None:
        """The skip adds the standardised input, seven times too strong: three channels undo that."""
        for layer in (self.group_gate.excite, self.pixel_gate.excite, self.output):
            start_near(layer)
        for layer in (self.head, self.tail):
            nn.init.dirac_(layer.weight[:3])
            layer.get_parameter("bias")[:3] = 0
        gain = GROUPS * 0.5 * 0.5  # Both gates start half open.
        self.output.weight[:, :3, 1, 1] += torch.diag(self.standardise.deviation.flatten() - 1) / gain
        self.output.get_parameter("bias").copy_(self.standardise.mean.flatten())
