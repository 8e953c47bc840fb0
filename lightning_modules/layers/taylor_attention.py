"""MB-TaylorFormer's attention: softmax to first order, which makes its cost linear in the pixels."""

from collections import Counter

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.layers.convolutions import conv
from lightning_modules.layers.whole_image import of_whole_image

GATE_KERNELS = (3, 3, 5, 5, 5, 7, 7, 7)
"""The gate's kernel size for each head. A layer with fewer heads takes the first ones."""


def taylor_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Weights 1 + q.k in place of exp(q.k). Each argument ends in channel x pixel."""
    # Sums over every pixel overflow half precision.
    with torch.autocast(query.device.type, enabled=False):
        query, key, value = query.float(), key.float(), value.float()
        mean_value, mean_key = (of_whole_image(x.mean(-1, keepdim=True)) for x in (value, key))
        mean_product = of_whole_image(value @ key.transpose(-1, -2) / key.shape[-1])
        return (mean_value + mean_product @ query) / (mean_key.transpose(-1, -2) @ query + 1)


class TaylorAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_scales = nn.Parameter(torch.ones(heads, 1, 1))
        self.query_key_value = nn.Sequential(
            conv(width, 3 * width, bias=False), conv(3 * width, 3 * width, 3, groups=3 * width, bias=False)
        )
        self.output = conv(width, width, bias=False)
        sharing = Counter(GATE_KERNELS[:heads])
        self.gate_widths = [2 * width // heads * count for count in sharing.values()]
        self.gates = nn.ModuleList(
            conv(inputs, count, kernel, groups=count)
            for inputs, (kernel, count) in zip(self.gate_widths, sharing.items(), strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.query_key_value(x).flatten(2).unflatten(1, (3, self.heads, -1)).unbind(1)
        query, key = (F.normalize(vectors, dim=2, eps=1e-6) / 2 for vectors in (query, key))
        pairs = torch.cat([query, key], 2).flatten(1, 2).unflatten(2, x.shape[2:]).split(self.gate_widths, 1)
        gate = torch.cat([layer(pair) for layer, pair in zip(self.gates, pairs, strict=True)], 1).sigmoid()
        attended = taylor_attention(query, key, value) * (self.head_scales * gate.flatten(2)[:, :, None])
        result: Tensor = self.output(attended.reshape(x.shape))
        return result
