"""The scattering model I = J t + A (1 - t), and the classical estimates of its terms.

He, Sun and Tang: "Single Image Haze Removal Using Dark Channel Prior" (CVPR 2009) and "Guided Image
Filtering" (ECCV 2010). Images are N x C x H x W.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_modules.layers.padding import at_least, is_exporting
from lightning_modules.layers.whole_image import of_whole_image


def grey(image: Tensor) -> Tensor:
    """BT.601 luma."""
    return 0.299 * image[:, 0:1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:3]


def dark_channel(image: Tensor, radius: int = 7) -> Tensor:
    """The minimum over colours and over a square of side 2 * radius + 1."""
    side = 2 * radius + 1
    along_rows = F.max_pool2d(-image.amin(1, keepdim=True), (1, side), 1, (0, radius))
    return -F.max_pool2d(along_rows, (side, 1), 1, (radius, 0))


def highest(image: Tensor, score: Tensor, share: float) -> Tensor:
    """N x C x K: the `share` of the pixels, at least one, that score highest.

    `score` has one channel, or one for each of the image's. Of equal scores, the earlier pixel wins.
    """
    # Integer arithmetic keeps the count symbolic in an export with dynamic height and width.
    count = at_least(image.shape[2] * image.shape[3] * round(share * 1e6) // 1_000_000, 1)
    scores = score.flatten(2).double()
    # A dark channel is full of ties, and each device and runtime would break them in its own way.
    lateness = torch.arange(scores.shape[2], device=score.device).double() * 2.0**-52
    chosen = (scores - lateness).topk(count, sorted=False).indices
    return image.flatten(2).gather(2, chosen.expand(-1, image.shape[1], -1))


def airlight(image: Tensor, score: Tensor, share: float = 0.001) -> Tensor:
    """N x C x 1 x 1: the mean of the pixels that score highest, usually by their dark channel."""
    return of_whole_image(highest(image, score, share).mean(2)[..., None, None])


def box_mean(image: Tensor, radius: int) -> Tensor:
    """The mean over the part of each square that lies inside the image. Its cost ignores the radius."""
    for _ in range(2):
        length = image.shape[2]
        centre = torch.arange(length, device=image.device)
        start, stop = (centre - radius).clamp(min=0), (centre + radius + 1).clamp(max=length)
        # torch keeps a running sum in double precision on the CPU. ONNX Runtime has to be told to.
        running = image.double().cumsum(2).float() if is_exporting() else image.cumsum(2)
        sums = F.pad(running, (0, 0, 1, 0))
        image = (sums.index_select(2, stop) - sums.index_select(2, start)) / (stop - start)[:, None]
        image = image.transpose(2, 3)
    return image


def guided_filter(guide: Tensor, source: Tensor, radius: int, epsilon: float) -> Tensor:
    """`source` smoothed, with the edges of the one-channel `guide`."""
    source = source.to(guide.dtype)  # Running sums are useless in half precision.
    guide_mean, source_mean = box_mean(guide, radius), box_mean(source, radius)
    covariance = box_mean(guide * source, radius) - guide_mean * source_mean
    variance = box_mean(guide * guide, radius) - guide_mean * guide_mean
    slope = covariance / (variance.clamp(min=0) + epsilon)
    return box_mean(slope, radius) * guide + box_mean(source_mean - slope * guide_mean, radius)


def recover(hazy: Tensor, transmission: Tensor, light: Tensor, floor: float = 0.1) -> Tensor:
    """The scattering model solved for the scene. The floor keeps dense haze from amplifying noise."""
    return (hazy - light) / transmission.clamp(min=floor) + light
