"""Saves a small picture of a dehazer's results, with hazy, output and clear side by side."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image as Pillow
from torch import Tensor
from torch.nn import functional as F

from data_shards.common.files import replacing
from data_shards.images.decoding import Image
from lightning_modules.tensors import to_image

WIDTH = 320


def sample_strip(hazy: Tensor, output: Tensor, clear: Tensor) -> Image:
    height, width = hazy.shape[2:]
    size = (max(1, height * WIDTH // width), WIDTH) if width > WIDTH else (height, width)
    small = [F.interpolate(side.float().clamp(0, 1), size, mode="area")[0] for side in (hazy, output, clear)]
    return to_image(torch.cat(small, 2))


def save_samples(strips: Iterable[Image], path: Path) -> None:
    """Stack the strips vertically, and save them as a JPEG."""
    strips = list(strips)
    width = max(strip.shape[1] for strip in strips)
    sheet = np.vstack([np.pad(strip, [(0, 0), (0, width - strip.shape[1]), (0, 0)]) for strip in strips])
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, durable=False) as file:
        Pillow.fromarray(sheet).save(file, "JPEG", quality=85)
