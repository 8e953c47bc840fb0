"""SSIM under the three conventions that dehazing papers use. Their scores cannot be compared."""

import torch.nn.functional as F
from torch import Tensor

from lightning_modules.layers.similarity import MARGIN, WINDOW, similarity
from lightning_modules.metrics import METRICS
from lightning_modules.metrics.base import Metric


@METRICS.register("ssim")
class ValidSimilarity(Metric):
    """SSIM as its paper defines it, at full size."""

    protocol = "Gaussian 11x11, sigma 1.5, valid area, RGB mean"
    smallest_side = WINDOW

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        return similarity(self.prepare(output), self.prepare(clear)).mean().item()

    def prepare(self, image: Tensor) -> Tensor:
        return image


@METRICS.register("ssim_padded")
class PaddedSimilarity(ValidSimilarity):
    """SSIM with a border of zeros, as FFA-Net and DEA-Net report it."""

    protocol = "Gaussian 11x11, sigma 1.5, zero-padded, RGB mean"
    smallest_side = 1

    def prepare(self, image: Tensor) -> Tensor:
        return F.pad(image, [MARGIN] * 4)


@METRICS.register("ssim_shrunk")
class ShrunkSimilarity(ValidSimilarity):
    """SSIM after shrinking to about 256 pixels, as DehazeFormer and gUNet report it."""

    protocol = "shrunk by round(shorter side / 256), Gaussian 11x11, sigma 1.5, valid area, RGB mean"

    def prepare(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        factor = max(1, round(min(height, width) / 256))
        return F.adaptive_avg_pool2d(image, (height // factor, width // factor))
