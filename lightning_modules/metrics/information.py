"""Metrics of how much detail the 8-bit output holds. They count noise as detail."""

import io

import cv2
import PIL.Image
import torch
from torch import Tensor

from lightning_modules.metrics import METRICS
from lightning_modules.metrics.base import NoReferenceMetric
from lightning_modules.tensors import to_image


@METRICS.register("entropy")
class Entropy(NoReferenceMetric):
    """Shannon entropy of the grey levels, from 0 to 8 bits."""

    protocol = "8-bit BT.601 grey histogram, bits"

    def alone(self, output: Tensor) -> float:
        grey = torch.from_numpy(cv2.cvtColor(to_image(output), cv2.COLOR_RGB2GRAY))
        counts = grey.flatten().bincount()
        shares = counts[counts > 0] / grey.numel()
        return (shares * shares.reciprocal().log2()).sum().item()


@METRICS.register("compression_ratio")
class CompressionRatio(NoReferenceMetric):
    """Raw size divided by PNG size, which haze raises. This is our definition, as the study gives none."""

    protocol = "8-bit RGB bytes over PNG bytes, level 6"
    higher_is_better = False
    runs_on_host = True

    def alone(self, output: Tensor) -> float:
        file = io.BytesIO()
        PIL.Image.fromarray(to_image(output)).save(file, "png", compress_level=6)
        return output.numel() / file.tell()
