"""How much haze an image holds, by the dark channel prior (He, Sun and Tang, CVPR 2009)."""

import cv2
import numpy as np
from torch import Tensor

from lightning_modules.metrics import METRICS
from lightning_modules.metrics.base import NoReferenceMetric
from lightning_modules.tensors import to_image

_PATCH = np.ones((15, 15), np.uint8)
_HAZIEST_SHARE = 0.001


@METRICS.register("haze_density")
class HazeDensity(NoReferenceMetric):
    """One minus the mean transmission: 0 without haze, and 1 where only the airlight is left.

    It is relative to the airlight, so darkening or tinting an image does not improve it.
    Sky and white objects count as haze, and noise and crushed shadows count as its removal.
    """

    protocol = "8-bit, mean 15x15 dark channel of the image over its airlight (haziest 0.1%)"
    higher_is_better = False
    runs_on_host = True

    def alone(self, output: Tensor) -> float:
        # Levels start at 1, so that a black image is all airlight, like any other flat one.
        planes = cv2.split(np.maximum(to_image(output), 1))
        darkest = [cv2.erode(plane, _PATCH) for plane in planes]
        dark_channel = np.minimum.reduce(darkest)
        # Every pixel that ties is taken, so the score does not change if the image is flipped.
        haziest = dark_channel >= np.quantile(dark_channel, 1 - _HAZIEST_SHARE, method="higher")
        shares = [
            least / plane[haziest].mean().astype(np.float32)
            for least, plane in zip(darkest, planes, strict=True)
        ]
        return float(np.minimum.reduce(shares).clip(max=1).mean(dtype=np.float64))
