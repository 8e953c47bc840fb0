"""Song et al., "Vision Transformers for Single Image Dehazing" (TIP 2023)."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from lightning_modules.layers.convolutions import Residual, conv, pointwise_mlp, scale_for_depth
from lightning_modules.layers.five_stage_unet import STAGE_WIDTHS, FiveStageUNet
from lightning_modules.layers.padding import mirror, round_up
from lightning_modules.networks import NETWORKS

WINDOW = 8


class WindowAttention(nn.Module):
    """Attention in 8 x 8 windows over a mirrored map, with no roll and no mask."""

    offsets: Tensor

    def __init__(self, heads: int, shifted: bool) -> None:
        super().__init__()
        self.heads = heads
        self.shift = WINDOW // 2 if shifted else 0
        token = torch.arange(WINDOW * WINDOW)
        place = torch.stack([token // WINDOW, token % WINDOW], 1).float()
        offsets = place[:, None] - place
        self.register_buffer("offsets", offsets.sign() * offsets.abs().log1p())
        self.position_bias = nn.Sequential(nn.Linear(2, 256), nn.ReLU(), nn.Linear(256, heads))

    def forward(self, query_key_value: Tensor) -> Tensor:
        batch, _, height, width = query_key_value.shape
        rows, columns = (round_up(side + self.shift, WINDOW) // WINDOW for side in (height, width))
        x: Tensor = query_key_value.permute(0, 2, 3, 1)
        x = mirror(mirror(x, 1, self.shift, rows * WINDOW), 2, self.shift, columns * WINDOW)
        x = x.reshape(batch, rows, WINDOW, columns, WINDOW, 3, self.heads, -1).permute(5, 0, 1, 3, 6, 2, 4, 7)
        query, key, value = x.flatten(5, 6).flatten(1, 3)  # Each: window, head, token, channel.
        similarity = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3)
        logits = similarity + self.position_bias(self.offsets).permute(2, 0, 1)
        x = (logits.softmax(3) @ value).reshape(batch, rows, columns, self.heads, WINDOW, WINDOW, -1)
        x = x.permute(0, 3, 6, 1, 4, 2, 5).reshape(batch, -1, rows * WINDOW, columns * WINDOW)
        return x.narrow(2, self.shift, height).narrow(3, self.shift, width)


class Variant(NamedTuple):
    width: int
    depths: tuple[int, ...]
    attention_shares: tuple[float, ...] = (1 / 4, 1 / 2, 3 / 4, 0, 0)
    dense: bool = False
    """Two dense convolutions mix neighbouring pixels, in place of a depthwise one."""


VARIANTS = {
    "t": Variant(24, (4, 4, 4, 2, 2), attention_shares=(0, 1 / 2, 1, 0, 0)),
    "s": Variant(24, (8, 8, 8, 4, 4)),
    "b": Variant(24, (16, 16, 16, 8, 8)),
    "d": Variant(24, (32, 32, 32, 16, 16)),
    "w": Variant(48, (16, 16, 16, 8, 8)),
    "m": Variant(24, (12, 12, 12, 6, 6), dense=True),
    "l": Variant(48, (16, 16, 16, 12, 12), dense=True),
}
MLP_RATIOS = (2, 4, 4, 2, 2)
HEADS = (2, 4, 6)


def _local(width: int, dense: bool) -> nn.Module:
    if not dense:
        return conv(width, width, 5, groups=width, padding="reflect")
    return nn.Sequential(
        conv(width, width, 3, padding="reflect"), nn.ReLU(), conv(width, width, 3, padding="reflect")
    )


class LocalMixer(nn.Module):
    def __init__(self, width: int, dense: bool, blocks: int) -> None:
        super().__init__()
        self.local = _local(width, dense)
        self.value = nn.Identity() if dense else conv(width, width)
        self.project = nn.Identity() if dense else conv(width, width)
        scale_for_depth(self, blocks)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.project(self.local(self.value(x))))


class AttentionMixer(nn.Module):
    """Normalises each image as a whole, and afterwards restores the brightness and contrast it took out."""

    def __init__(self, width: int, dense: bool, blocks: int, attention: WindowAttention) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1, width, 1, 1))
        self.shift = nn.Parameter(torch.zeros(1, width, 1, 1))
        self.rescale = conv(1, width)
        self.reshift = conv(1, width)
        self.local = _local(width, dense)
        self.value = conv(width, width)
        self.project = conv(width, width)
        self.query_key = conv(width, 2 * width)
        self.attention = attention
        scale_for_depth(self, blocks)
        scale_for_depth(self.query_key, None)
        for layer, bias in ((self.rescale, 1), (self.reshift, 0)):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.constant_(layer.get_parameter("bias"), bias)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((1, 2, 3), keepdim=True)
        deviation = ((x - mean).square().mean((1, 2, 3), keepdim=True) + 1e-5).sqrt()
        normed = torch.addcmul(self.shift, x - mean, self.scale / deviation)
        value = self.value(normed)
        mixed = self.project(
            self.local(value) + self.attention(torch.cat([self.query_key(normed), value], 1))
        )
        return torch.addcmul(x + self.reshift(mean), mixed, self.rescale(deviation))


def _stage(variant: Variant, stage: int) -> nn.Sequential:
    width, depth, blocks = variant.width * STAGE_WIDTHS[stage], variant.depths[stage], sum(variant.depths)
    layers = nn.Sequential()
    for index in range(depth):
        if index >= depth * (1 - variant.attention_shares[stage]):
            attention = WindowAttention(HEADS[stage], shifted=index % 2 == 1)
            layers.append(AttentionMixer(width, variant.dense, blocks, attention))
        else:
            layers.append(LocalMixer(width, variant.dense, blocks))
        layers.append(Residual(*pointwise_mlp(width, MLP_RATIOS[stage] * width, width, nn.ReLU())))
        scale_for_depth(layers[-1], blocks)
    return layers


@NETWORKS.register("dehazeformer")
class DehazeFormer(FiveStageUNet):
    """DehazeFormer: a U-Net of window attention beside convolutions."""

    def __init__(self, variant: Literal["t", "s", "b", "d", "w", "m", "l"] = "t") -> None:
        stages = [_stage(VARIANTS[variant], stage) for stage in range(len(STAGE_WIDTHS))]
        super().__init__(VARIANTS[variant].width, stages, down_kernel=2, smallest=28)
