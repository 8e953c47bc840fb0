"""LPIPS 0.1 (Zhang et al., CVPR 2018): a calibrated distance between a classifier's features of two images.

torchmetrics' and the authors' LPIPS cannot open their weights under PyTorch 2.16, or bound their memory.
"""

import functools
import itertools
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from data_shards.errors import InputError, first_line
from lightning_modules.layers.backbones import WEIGHT_SOURCE, WeightSource, frozen_features
from lightning_modules.metrics import METRICS
from lightning_modules.metrics.base import Metric
from lightning_modules.metrics.lpips_calibration import channel_weights

Features = Callable[[Tensor], list[Tensor]]
VGG = "timm/vgg16.tv_in1k"
TILE = 1600
_CONTEXT = 112
"""Pixels around a tile that its deepest features see. Like `TILE`, it is a multiple of every stride."""
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class _PerceptualDistance(Metric):
    higher_is_better = False
    network: ClassVar[str]
    strides: ClassVar[tuple[int, ...]]

    def __init__(self) -> None:
        self._features = self.load_features()
        self._weights = channel_weights(self.network)

    def load_features(self) -> Features:
        raise NotImplementedError

    @torch.no_grad()
    def __call__(self, output: Tensor, clear: Tensor) -> float:
        mean, deviation = torch.tensor(_IMAGENET).to(output.device)[..., None, None]
        totals, counts = [0.0] * len(self.strides), [0] * len(self.strides)
        for rows, columns in itertools.product(*map(_spans, output.shape[1:])):
            tiles = (
                (image[None, :, rows.seen, columns.seen] - mean) / deviation for image in (output, clear)
            )
            features = [self._features(tile.contiguous(memory_format=torch.channels_last)) for tile in tiles]
            for stage, (first, second, stride) in enumerate(zip(*features, self.strides, strict=True)):
                own = (0, slice(None), rows.scored(stride), columns.scored(stride))
                distances = _distances(first[own], second[own], self._weights[stage])
                totals[stage] += distances.sum().item()
                counts[stage] += distances.numel()
        return sum(total / count for total, count in zip(totals, counts, strict=True))


@METRICS.register("lpips")
class VggDistance(_PerceptualDistance):
    """LPIPS on VGG-16, whose weights it shares with the perceptual losses."""

    protocol = "version 0.1, VGG-16"
    smallest_side = 16
    network = "vgg"
    strides = (1, 2, 4, 8, 16)

    def load_features(self) -> Features:
        try:
            return functools.partial(frozen_features(VGG, len(self.strides)), normalise=False)
        except InputError as error:  # Its advice is about the `backbone` option of a loss.
            raise InputError(
                f"LPIPS's network {VGG} could not be loaded. Without a network, run `hf download {VGG}` "
                "elsewhere and point HF_HOME at that cache."
            ) from error


@METRICS.register("lpips_alex")
class AlexNetDistance(_PerceptualDistance):
    """LPIPS on AlexNet, which is the default of the authors' package and of pyiqa."""

    protocol = "version 0.1, AlexNet"
    smallest_side = 31
    network = "alex"
    strides = (4, 8, 16, 16, 16)

    def load_features(self) -> Features:
        return functools.partial(_activations, _alexnet(WEIGHT_SOURCE.get()))


class _Span(NamedTuple):
    """One tile along one axis. The tiles' features are exactly those of the whole image."""

    start: int
    is_last: bool

    @property
    def seen(self) -> slice:
        return slice(max(0, self.start - _CONTEXT), self.start + TILE + _CONTEXT)

    def scored(self, stride: int) -> slice:
        """The tile's own features among those of the pixels that it sees."""
        first = min(self.start, _CONTEXT) // stride
        return slice(first, None if self.is_last else first + TILE // stride)


def _spans(length: int) -> list[_Span]:
    starts = range(0, max(1, length - _CONTEXT), TILE)
    return [_Span(start, start == starts[-1]) for start in starts]


def _distances(first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    """H x W: the weighted squared difference of two C x H x W maps at unit length. Both are overwritten."""
    first, second = (features.permute(1, 2, 0) for features in (first, second))
    for features in (first, second):
        features.div_(torch.linalg.vector_norm(features, dim=2, keepdim=True).add_(1e-10))
    return first.sub_(second).square_().mul_(weights.to(first.device)).sum(2)


@functools.lru_cache(maxsize=1)
def _alexnet(source: WeightSource) -> nn.Sequential:
    """AlexNet up to its last activation. timm does not have it."""
    from torchvision import models

    try:
        with redirect_stdout(sys.stderr):  # torch.hub announces a download on standard output.
            state = models.AlexNet_Weights.IMAGENET1K_V1.get_state_dict(
                progress=False, check_hash=True, weights_only=True
            )
    except Exception as error:  # The download and the unpickling share no narrower base class.
        raise InputError(
            f"torchvision's AlexNet could not be loaded ({first_line(error)}). "
            "Without a network, fetch it elsewhere and point TORCH_HOME at that cache."
        ) from error
    with torch.device("meta"):
        layers: nn.Sequential = models.alexnet().features[:-1]
    layers.load_state_dict({name: state[f"features.{name}"] for name in layers.state_dict()}, assign=True)
    return layers.requires_grad_(False).to(memory_format=torch.channels_last)


def _activations(layers: nn.Sequential, images: Tensor) -> list[Tensor]:
    found = []
    for layer in layers.to(images.device):
        images = layer(images)
        if isinstance(layer, nn.ReLU):
            found.append(images)
    return found
