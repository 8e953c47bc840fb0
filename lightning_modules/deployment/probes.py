"""An image to check an export on."""

import skimage.data
import torch
import torch.nn.functional as F
from torch import Tensor

CHECKED_SHAPES = ((1, 45, 71), (2, 131, 97), (1, 64, 64))
"""The batch, height and width of each check. The round size catches networks that pad only if needed."""


def hazy_probe(batch: int, height: int, width: int) -> Tensor:
    """Return a test photo under haze that thickens towards the top and from image to image."""
    photo = torch.from_numpy(skimage.data.chelsea()).permute(2, 0, 1)[None] / 255
    clear = F.interpolate(photo, (height, width), mode="area")
    transmission = torch.linspace(0.4, 0.8, height)[:, None] / torch.arange(1, batch + 1)[:, None, None, None]
    return (torch.lerp(torch.tensor(0.9), clear, transmission) * 255).round().contiguous() / 255
