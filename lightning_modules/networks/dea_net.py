"""Chen, He and Lu, "DEA-Net: Single Image Dehazing Based on Detail-Enhanced Convolution and Content-Guided
Attention" (TIP 2024)."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.layers.convolutions import conv, pointwise_mlp, start_near
from lightning_modules.layers.feature_attention import global_mean
from lightning_modules.layers.padding import SizeRule
from lightning_modules.networks import NETWORKS

# For each tap of a 3 x 3 kernel, the tap that lands on it when the outer ring turns one place clockwise.
CLOCKWISE = [3, 0, 1, 6, 4, 2, 7, 8, 5]
SIZE = SizeRule(multiple=4, smallest=16)


class DetailConvolution(nn.Module):
    """Four difference convolutions and a plain one, run as the single 3 x 3 convolution they add up to."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.differences = nn.ModuleDict()
        self.differences["central"] = conv(width, width, 3)
        self.differences["horizontal"] = nn.Conv1d(width, width, 3)
        self.differences["vertical"] = nn.Conv1d(width, width, 3)
        self.differences["angular"] = conv(width, width, 3)
        self.plain = conv(width, width, 3)
        # Buffers, so that a forward pass copies nothing to the GPU. Checkpoints omit them.
        self.sides = nn.Buffer(torch.tensor([1.0, 0.0, -1.0]), persistent=False)
        self.clockwise = nn.Buffer(torch.tensor(CLOCKWISE), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        branches = [*self.differences.values(), self.plain]
        central, horizontal, vertical, angular, plain = (
            branch.get_parameter("weight") for branch in branches
        )
        kernel = (
            central - F.pad(central.sum((2, 3), keepdim=True), (1, 1, 1, 1))
            + horizontal[:, :, :, None] * self.sides
            + vertical[:, :, None, :] * self.sides[:, None]
            + angular - angular.flatten(2).index_select(2, self.clockwise).reshape(angular.shape)
            + plain
        )  # fmt: skip
        bias = torch.stack([branch.get_parameter("bias") for branch in branches]).sum(0)
        # An export has to see the kernel's shape as plain numbers.
        kernel = kernel.reshape(self.plain.out_channels, self.plain.in_channels, 3, 3)
        return F.conv2d(x, kernel, bias, padding=1)


class GuidedAttention(nn.Module):
    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        self.spatial = conv(2, 1, 7, padding="reflect")
        self.channel = pointwise_mlp(width, width // reduction, width, nn.ReLU())
        self.refine = conv(2 * width, width, 7, groups=width, padding="reflect")

    def forward(self, x: Tensor) -> Tensor:
        spatial = self.spatial(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1))
        interleaved = torch.stack([x, spatial + self.channel(global_mean(x))], 2).flatten(1, 2)
        return torch.sigmoid(self.refine(interleaved))


class Block(nn.Module):
    def __init__(self, width: int, attend: bool) -> None:
        super().__init__()
        self.detail = DetailConvolution(width)
        self.output = start_near(conv(width, width, 3))
        self.attention = GuidedAttention(width, 8) if attend else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.output(x + F.relu(self.detail(x)))
        return x.add(y * self.attention(y) if self.attention else y)


class Fusion(nn.Module):
    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        self.attention = GuidedAttention(width, reduction)
        self.output = conv(width, width)

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        weight = self.attention(skip + x).sigmoid()  # A second sigmoid, as in the published network.
        fused: Tensor = self.output((1 + weight) * skip + (2 - weight) * x)
        return fused


def _blocks(width: int, count: int = 4, attend: bool = False) -> nn.Sequential:
    return nn.Sequential(*(Block(width, attend) for _ in range(count)))


@NETWORKS.register("dea_net")
class DEANet(Dehazer):
    """DEA-Net: a U-Net of difference convolutions and content-guided attention."""

    def __init__(self) -> None:
        super().__init__()
        self.head = conv(3, 32, 3)
        self.full_down = conv(32, 64, 3, stride=2)
        self.half_down = conv(64, 128, 3, stride=2)
        self.full_encoder = _blocks(32)
        self.full_decoder = _blocks(32)
        self.half_encoder = nn.Sequential(conv(64, 64, 3), *_blocks(64))
        self.half_decoder = _blocks(64)
        self.middle = nn.Sequential(conv(128, 128, 3), *_blocks(128, 8, attend=True))
        self.half_up = nn.ConvTranspose2d(128, 64, 3, 2, padding=1, output_padding=1)
        self.full_up = nn.ConvTranspose2d(64, 32, 3, 2, padding=1, output_padding=1)
        self.output = conv(32, 3, 3)
        self.middle_fusion = Fusion(128, 8)
        self.half_fusion = Fusion(64, 4)
        self._start_as_identity()

    def forward(self, hazy: Tensor) -> Tensor:
        return SIZE.apply(self._restore, hazy)

    def _restore(self, image: Tensor) -> Tensor:
        half = F.relu(self.full_down(self.full_encoder(self.head(image))))
        quarter = F.relu(self.half_down(self.half_encoder(half)))
        x = F.relu(self.half_up(self.middle_fusion(quarter, self.middle(quarter))))
        x = F.relu(self.full_up(self.half_fusion(half, self.half_decoder(x))))
        restored: Tensor = self.output(self.full_decoder(x))
        return restored

    @torch.no_grad()
    def _start_as_identity(self) -> None:
        """No skip spans the network, so twelve channels start by carrying each 2 x 2 of pixels through."""
        fusion = self.half_fusion
        carriers = self.head, self.full_down, self.half_up, fusion.output, self.full_up, self.output
        for layer in (*carriers, fusion.attention.refine):
            start_near(layer, scale=0.05)
        skip_gain = 1 + torch.tensor(0.5).sigmoid()
        for channel, (colour, row, column) in enumerate(product(range(3), (1, 2), (1, 2))):
            self.head.weight[colour, colour, 1, 1] = self.output.weight[colour, colour, 1, 1] = 1
            for layer in (self.full_down, self.full_up):
                layer.weight[channel, colour, row, column] = 1
            fusion.output.weight[channel, channel] = 1 / skip_gain

    def check_training(self, shape: TrainingShape) -> None:
        SIZE.check(shape)

    def parameter_count(self) -> int:
        """With the five branches of each detail convolution fused into one, as its authors count."""
        return sum(value.numel() for name, value in self.named_parameters() if ".differences." not in name)

    def convert_published(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A fused kernel becomes the plain branch, and the differences become zero."""
        own = self.state_dict()
        if len(tensors) >= len(own):
            return tensors
        entries = list(tensors.items())
        for index, (name, value) in enumerate(own.items()):
            if ".differences." in name and index <= len(entries):
                entries.insert(index, (name, torch.zeros_like(value)))
        return dict(entries)
