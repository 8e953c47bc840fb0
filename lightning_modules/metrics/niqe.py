"""NIQE: how far an image's local statistics are from those of pristine photos.

Mittal, Soundararajan and Bovik: "Making a 'Completely Blind' Image Quality Analyzer" (IEEE SPL 2013).
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import gamma
from torch import Tensor

from lightning_modules.layers.haze_physics import grey
from lightning_modules.metrics import METRICS
from lightning_modules.metrics.base import NoReferenceMetric
from lightning_modules.metrics.luma import luma
from lightning_modules.metrics.niqe_model import pristine_statistics
from lightning_modules.tensors import to_levels

Floats = NDArray[np.floating[Any]]

_BLOCK = 96
_WORST = 100.0
_GAUSSIAN = cv2.getGaussianKernel(7, 7 / 6)
_HALVING = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256
"""The taps of MATLAB's antialiased bicubic `imresize` at a scale of one half."""
_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))
_SHAPES = np.linspace(0.2, 10, 9801)
_MOMENT_RATIOS = gamma(2 / _SHAPES) ** 2 / (gamma(1 / _SHAPES) * gamma(3 / _SHAPES))


@METRICS.register("niqe")
class Naturalness(NoReferenceMetric):
    """NIQE of the grey image, as its authors' code and pyiqa compute it. It does not measure haze."""

    protocol = "8-bit BT.601 grey, 96x96 blocks, the authors' pristine model, at most 100"
    higher_is_better = False
    smallest_side = 2 * _BLOCK
    runs_on_host = True

    def __init__(self) -> None:
        self._mean, self._covariance = pristine_statistics()

    def alone(self, output: Tensor) -> float:
        height, width = (side // _BLOCK * _BLOCK for side in output.shape[1:])
        levels = self.brightness(to_levels(output[:, :height, :width]).div_(255))
        whole = levels.mul_(255).round_().cpu().numpy().astype(np.float64).reshape(height, width)
        features = np.concatenate([_features(whole, _BLOCK), _features(_halved(whole), _BLOCK // 2)], 1)
        textured = features[~np.isnan(features).any(1)]
        if len(textured) < 2:  # A flat image has no statistics, and must not win.
            return _WORST
        gap = self._mean - np.nanmean(features, 0)
        spread = (self._covariance + np.cov(textured, rowvar=False)) / 2
        return min(float(np.sqrt(gap @ np.linalg.pinv(spread) @ gap)), _WORST)

    def brightness(self, image: Tensor) -> Tensor:
        return grey(image[None])


@METRICS.register("niqe_y")
class LumaNaturalness(Naturalness):
    """NIQE of the Y channel, which is BasicSR's default."""

    protocol = "8-bit Y of BT.601 YCbCr, 96x96 blocks, the authors' pristine model, at most 100"

    def brightness(self, image: Tensor) -> Tensor:
        return luma(image)


def _halved(image: Floats) -> Floats:
    smooth = cv2.sepFilter2D(image, -1, _HALVING, _HALVING, anchor=(3, 3), borderType=cv2.BORDER_REFLECT)
    return smooth[::2, ::2].astype(np.float64)


def _features(image: Floats, block: int) -> Floats:
    """18 statistics of each block, some of which are NaN if the block is flat."""
    # Rounding the local moments to float32 leaves a flat area at exactly 0, and not at noise of either sign.
    mean, square = (
        cv2.sepFilter2D(each, -1, _GAUSSIAN, _GAUSSIAN, borderType=cv2.BORDER_REPLICATE).astype(np.float32)
        for each in (image, image * image)
    )
    contrast = (image.astype(np.float32) - mean) / (np.sqrt(np.abs(square - mean * mean)) + 1)
    rows = contrast.reshape(len(image) // block, block, -1, block)
    blocks = rows.swapaxes(1, 2).reshape(-1, block, block)
    shape, left, right = _fit(blocks)
    columns = [shape, (left + right) / 2]
    for shift in _NEIGHBOURS:
        shape, left, right = _fit(blocks * np.roll(blocks, shift, (1, 2)))
        columns += [shape, (right - left) * gamma(2 / shape) / gamma(1 / shape), left, right]
    return np.column_stack(columns)


def _fit(blocks: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit an asymmetric generalised Gaussian to each block by its moments: the shape and two scales."""
    values = blocks.reshape(len(blocks), -1)
    sides = np.minimum(values, 0), np.maximum(values, 0)
    squares = [np.vecdot(side, side).astype(np.float64) for side in sides]
    with np.errstate(invalid="ignore", divide="ignore"):
        left, right = (
            np.sqrt(total / np.count_nonzero(side, 1)) for total, side in zip(squares, sides, strict=True)
        )
        skew = left / right
        ratio = np.abs(values).sum(1) ** 2 / (sum(squares) * values.shape[1])
        ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    # The authors search a table, which gives a flat block the table's first shape.
    shape = np.interp(np.nan_to_num(ratio), _MOMENT_RATIOS, _SHAPES).round(3)
    scale = np.sqrt(gamma(1 / shape) / gamma(3 / shape))
    return shape, left * scale, right * scale
