"""Peak signal-to-noise ratio."""

import math

from torch import Tensor

from lightning_modules.metrics import METRICS
from lightning_modules.metrics.base import Metric


@METRICS.register("psnr")
class PeakSignalToNoise(Metric):
    """PSNR in dB. A perfect image scores 100, so that a mean over images is always finite."""

    protocol = "RGB, peak 1, per image, at most 100 dB"

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        return -10 * math.log10(max((output - clear).square_().mean().item(), 1e-10))
