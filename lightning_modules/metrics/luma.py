"""PSNR and SSIM of the Y channel, as BasicSR computes them with `test_y_channel: true`."""

from torch import Tensor

from lightning_modules.metrics import METRICS
from lightning_modules.metrics.pixel import PeakSignalToNoise
from lightning_modules.metrics.ssim import ValidSimilarity


def luma(image: Tensor) -> Tensor:
    """1 x H x W: the Y of BT.601 YCbCr, which runs from 16 / 255 for black to 235 / 255 for white."""
    red, green, blue = image
    mixed: Tensor = (red * (65.481 / 255)).add_(green, alpha=128.553 / 255).add_(blue, alpha=24.966 / 255)
    return mixed.add_(16 / 255)[None]


@METRICS.register("psnr_y")
class LumaPeakSignalToNoise(PeakSignalToNoise):
    """PSNR of the Y channel. It ignores errors of colour, so it reads higher than `psnr`."""

    protocol = "Y of BT.601 YCbCr, peak 1, per image, at most 100 dB"

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        return super().__call__(luma(output), luma(clear))


@METRICS.register("ssim_y")
class LumaSimilarity(ValidSimilarity):
    """SSIM of the Y channel."""

    protocol = "Gaussian 11x11, sigma 1.5, valid area, Y of BT.601 YCbCr"

    def prepare(self, image: Tensor) -> Tensor:
        return luma(image)
