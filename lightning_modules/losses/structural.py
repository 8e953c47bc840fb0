"""One minus SSIM, at one scale or at several (Wang, Simoncelli and Bovik, Asilomar 2003)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_modules.layers.similarity import WINDOW, similarity
from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison, Loss

_SCALE_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_SMALLEST_BASE = 0.01


@LOSSES.register("ssim")
class Dissimilarity(Loss):
    """One minus the `ssim` metric."""

    smallest_side = WINDOW

    def forward(self, comparison: Comparison) -> Tensor:
        return 1 - similarity(comparison.output, comparison.clear).mean()


@LOSSES.register("ms_ssim")
class MultiScaleDissimilarity(Loss):
    """One minus multi-scale SSIM, over as many of the five scales as fit in the crop."""

    smallest_side = WINDOW

    def forward(self, comparison: Comparison) -> Tensor:
        output, clear = comparison.output, comparison.clear
        exponents = _SCALE_EXPONENTS[: (min(output.shape[-2:]) // WINDOW).bit_length()]
        stretch = sum(_SCALE_EXPONENTS) / sum(exponents)
        factors = []
        for scale, exponent in enumerate(exponents, start=1):
            if scale > 1:
                output, clear = F.avg_pool2d(output, 2), F.avg_pool2d(clear, 2)
            term = similarity(output, clear, luminance=scale == len(exponents))
            factors.append(_floored(term) ** (exponent * stretch))
        return 1 - torch.stack(factors).log().sum(0).exp().mean()


def _floored(term: Tensor) -> Tensor:
    """Clamp from below but keep the gradient, because a negative term has no fractional power."""
    return term.detach().clamp(min=_SMALLEST_BASE) + (term - term.detach())
