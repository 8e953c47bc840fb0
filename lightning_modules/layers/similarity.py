"""Structural similarity (Wang et al., IEEE TIP 2004), for the losses and the metrics alike.

The formula is written in the sum and the difference of the two images. That needs four local moments
instead of five, and identical images score exactly 1 whatever the rounding.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

WINDOW = 11
MARGIN = WINDOW // 2
_TAPS = cv2.getGaussianKernel(WINDOW, 1.5)
# The paper's constants, doubled because sums and differences double every term.
_LUMINANCE_CONSTANT = 2 * 0.01**2
_CONTRAST_CONSTANT = 2 * 0.03**2
_PIXELS_IN_CPU_CACHE = 2**17
_VALID = (..., slice(MARGIN, -MARGIN), slice(MARGIN, -MARGIN))


def similarity(output: Tensor, clear: Tensor, *, luminance: bool = True) -> Tensor:
    """The SSIM of each H x W plane, for a peak of 1, over the places where the Gaussian window fits.

    Only `output` receives a gradient. Without `luminance` this is the contrast and structure term alone.
    """
    planes = (image.float().flatten(0, -3) for image in (output, clear))
    wants_gradient = output.requires_grad and torch.is_grad_enabled()
    scores: Tensor = _Similarity.apply(*planes, luminance, wants_gradient)
    return scores.view(output.shape[:-2])


class _Similarity(torch.autograd.Function):
    """Finds the gradient in closed form along with the score, while the local moments are still in cache."""

    @staticmethod
    def forward(context: Any, output: Tensor, clear: Tensor, luminance: bool, wants_gradient: bool) -> Tensor:
        totals = output.new_zeros(len(output))
        gradient = output.new_zeros(output.shape) if wants_gradient else None
        for tile in _tiles(output):
            totals[tile[0]] += _total(
                output[tile], clear[tile], luminance, None if gradient is None else gradient[tile]
            )
        context.windows = output[0][_VALID].numel()
        context.save_for_backward(gradient)
        return totals.div_(context.windows)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        (gradient,) = context.saved_tensors
        return gradient * (upstream / context.windows)[:, None, None], None, None, None


def _tiles(planes: Tensor) -> Iterator[tuple[slice, slice]]:
    """Groups of small planes, or overlapping strips of large ones. A GPU takes everything at once."""
    count, height, width = planes.shape
    budget = _PIXELS_IN_CPU_CACHE if planes.is_cpu else planes.numel()
    group, rows = max(1, budget // (height * width)), max(4 * WINDOW, budget // width)
    for first, top in itertools.product(range(0, count, group), range(0, height - 2 * MARGIN, rows)):
        yield slice(first, first + group), slice(top, top + rows + 2 * MARGIN)


def _total(output: Tensor, clear: Tensor, luminance: bool, gradient: Tensor | None) -> Tensor:
    """Each plane's SSIM summed over its windows. The derivative is added to `gradient`."""
    maps = output.new_empty(4, *output.shape)
    torch.add(output, clear, out=maps[0])
    torch.sub(output, clear, out=maps[1])
    # Uncentred, a bright flat area would lose its variance to float32 cancellation.
    centres = maps[:2].mean((-2, -1), keepdim=True)
    centred = maps[:2].sub_(centres)
    torch.mul(centred, centred, out=maps[2:])
    means, squares = _blur(maps)[_VALID].chunk(2)

    variances = torch.addcmul(squares, means, means, value=-1)
    contrast, contrast_scale = _agreement(variances, _CONTRAST_CONSTANT)
    score = contrast
    if luminance:
        levels = means + centres
        brightness, brightness_scale = _agreement(levels * levels, _LUMINANCE_CONSTANT)
        score = contrast * brightness

    if gradient is not None:
        # Half the derivative by the local mean, then the derivatives by the two local mean squares.
        slopes = output.new_zeros(3, *output.shape)
        by_mean, by_sum, by_difference = slopes[_VALID]
        factor = brightness if luminance else 1
        torch.div(factor - score, contrast_scale, out=by_sum)
        torch.div(factor + score, contrast_scale, out=by_difference).neg_()
        if luminance:
            rise = (contrast - score).mul_(levels[0]).addcmul_(contrast + score, levels[1], value=-1)
            torch.div(rise, brightness_scale, out=by_mean)
        by_mean.addcmul_(by_sum, means[0], value=-1).addcmul_(by_difference, means[1], value=-1)
        spread = _blur(slopes)
        gradient.add_(spread[0].addcmul_(spread[1], centred[0]).addcmul_(spread[2], centred[1]), alpha=2)
    return score.sum((-2, -1))


def _agreement(energies: Tensor, constant: float) -> tuple[Tensor, Tensor]:
    """(s - d + c) / (s + d + c) and its denominator, for the energies s of the sum, d of the difference."""
    of_sum, of_difference = energies
    scale = torch.add(of_sum.add_(constant), of_difference)
    return of_sum.sub_(of_difference).div_(scale), scale


def _blur(maps: Tensor) -> Tensor:
    """The Gaussian mean around each pixel. Near a border it is only right if the maps' margins are zero."""
    return _blur_with_opencv(maps) if maps.is_cpu else _blur_with_torch(maps)


def _blur_with_opencv(maps: Tensor) -> Tensor:
    stacked = maps.flatten(0, -2).numpy()
    taps = _TAPS.astype(np.float32)
    blurred = cv2.sepFilter2D(stacked, -1, taps, taps, borderType=cv2.BORDER_CONSTANT)
    return torch.from_numpy(blurred).view_as(maps)


def _blur_with_torch(maps: Tensor) -> Tensor:
    """Shifted sums, because a GPU may run a convolution in TF32, whose error exceeds SSIM's constants."""
    blurred = F.pad(maps, [MARGIN] * 4)
    first, *others = _TAPS.ravel().tolist()
    for axis in (-1, -2):
        shifts = blurred.unfold(axis, WINDOW, 1).unbind(-1)
        blurred = shifts[0] * first
        for shift, tap in zip(shifts[1:], others, strict=True):
            blurred.add_(shift, alpha=tap)
    return blurred
