"""FFA-Net's units, which KTDN and MixDehazeNet borrow."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.layers.convolutions import conv

HAZY_MEAN = (0.64, 0.60, 0.58)
HAZY_DEVIATION = (0.14, 0.15, 0.152)


class Standardise(nn.Module):
    """Normalises an image. The constants are non-persistent buffers, so no pass copies them to the GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(HAZY_MEAN)[:, None, None], persistent=False)
        self.deviation = nn.Buffer(torch.tensor(HAZY_DEVIATION)[:, None, None], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.deviation


def global_mean(x: Tensor) -> Tensor:
    return x.mean((2, 3), keepdim=True)


class Gate(nn.Module):
    """Weights in (0, 1) from two pointwise convolutions."""

    def __init__(self, inputs: int, hidden: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.squeeze = conv(inputs, hidden)
        self.activation = activation()
        self.excite = conv(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return torch.sigmoid(self.excite(self.activation(self.squeeze(x))))


class FeatureAttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = conv(width, width, 3)
        self.second = conv(width, width, 3)
        self.channel_gate = Gate(width, width // 8, width)
        self.pixel_gate = Gate(width, width // 8, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(x + F.relu(self.first(x)))
        y = y * self.channel_gate(global_mean(y))
        return torch.addcmul(x, y, self.pixel_gate(y))
