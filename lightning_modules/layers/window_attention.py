"""DehazeFormer's attention: 8 x 8 windows over a mirrored map, with no roll and no mask."""

import torch
from torch import Tensor, nn

from lightning_modules.layers.padding import mirror, round_up

WINDOW = 8


class WindowAttention(nn.Module):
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
        logits = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3) + self.position_bias(
            self.offsets
        ).permute(2, 0, 1)
        x = (logits.softmax(3) @ value).reshape(batch, rows, columns, self.heads, WINDOW, WINDOW, -1)
        x = x.permute(0, 3, 6, 1, 4, 2, 5).reshape(batch, -1, rows * WINDOW, columns * WINDOW)
        return x.narrow(2, self.shift, height).narrow(3, self.shift, width)
