"""Metrics of the per-pixel error: PSNR and colour difference."""

import math

from torch import Tensor

from lightning_modules.metrics import METRICS
from lightning_modules.metrics.base import Metric

_PIXELS_AT_ONCE = 2**15


@METRICS.register("psnr")
class PeakSignalToNoise(Metric):
    """PSNR in dB. A perfect image scores 100, so that a mean over images is always finite."""

    protocol = "RGB, peak 1, per image, at most 100 dB"

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        return -10 * math.log10(max((output - clear).square_().mean().item(), 1e-10))


@METRICS.register("ciede2000")
class ColourDifference(Metric):
    """The mean CIEDE2000 colour difference (Sharma, Wu and Dalal, 2005). About 1 is just noticeable."""

    protocol = "sRGB to Lab under D65, kL = kC = kH = 1, mean over pixels"
    higher_is_better = False
    runs_on_host = True

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        from skimage.color import deltaE_ciede2000, rgb2lab

        # In pieces, because the formula holds dozens of temporaries the size of its input.
        pieces = (image.detach().cpu().flatten(1).T.split(_PIXELS_AT_ONCE) for image in (output, clear))
        total = sum(
            float(deltaE_ciede2000(rgb2lab(first.numpy()), rgb2lab(second.numpy())).sum())
            for first, second in zip(*pieces, strict=True)
        )
        return total / output[0].numel()
