"""Synthetic haze by the scattering model: hazy = clear * t + airlight * (1 - t), t = exp(-thickness).

See Narasimhan and Nayar, "Vision and the Atmosphere" (IJCV 2002). As in RESIDE, the model is applied to the
stored sRGB values. It adds no blur, glow or sensor noise, which real haze does.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from data_shards.images.decoding import Image
from data_shards.ingest.options import Density, Pattern

Field = NDArray[np.float32]

THICKNESS: dict[Density, tuple[float, float]] = {
    "light": (0.3, 0.5),
    "medium": (0.7, 1.0),
    "dense": (1.7, 2.2),
}
"""The range of an image's mean optical thickness."""


def add_haze(
    clear: Image, density: Density, pattern: Pattern, random: np.random.Generator, depth: Field | None = None
) -> Image:
    """A hazy version. Larger `depth` is farther; without it the scene recedes from bottom to top."""
    height, width = clear.shape[:2]
    thickness = _distance(depth, height, width)
    if pattern == "patchy":
        thickness = np.sqrt(thickness) * _banks(height, width, random)
    thickness *= random.uniform(*THICKNESS[density]) / thickness.mean()
    transmission = np.exp(-thickness)[..., None]
    airlight = (255 * (random.uniform(0.8, 0.95) + random.uniform(-0.015, 0.015, 3))).astype(np.float32)
    hazy: Image = np.rint(clear * transmission + airlight * (1 - transmission)).astype(np.uint8)
    return hazy


def _distance(depth: Field | None, height: int, width: int) -> Field:
    """Relative distance, from 0.3 at the nearest point to 1 at the farthest."""
    if depth is None:
        depth = np.linspace(1, 0, height, dtype=np.float32)[:, None]
    # Percentiles, so that a few wild readings do not flatten the rest.
    near, far = np.percentile(depth, [1, 99])
    scaled = np.clip((depth - near) / ((far - near) or 1), 0, 1).astype(np.float32)
    return np.asarray(0.3 + 0.7 * cv2.resize(scaled, (width, height)), np.float32)


def _banks(height: int, width: int, random: np.random.Generator) -> Field:
    """Smooth noise at three scales, pushed apart into thick banks and nearly clear gaps."""
    noise = np.zeros((height, width), np.float32)
    for cells, weight in ((3, 1.0), (6, 0.7), (12, 0.25)):
        coarse = random.standard_normal((cells, cells), np.float32)
        noise += weight * cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return np.asarray(1.1 + np.tanh(1.2 * (noise - noise.mean()) / (noise.std() or 1)), np.float32)
