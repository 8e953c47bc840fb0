"""Finds out whether a plugin's weights were trained for another pixel range than its options give."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from data_shards.common.plugins.target import PluginError
from data_shards.images.decoding import centre_crop, decode
from data_shards.storage.manifest import Pair
from data_shards.storage.shard_reader import read_image
from lightning_modules.dehazer import Dehazer
from lightning_modules.hardware.devices import CPU
from lightning_modules.layers.pixel_range import IMAGENET, UNIT, PixelRange, from_unit, range_text, to_unit
from lightning_modules.networks.chain import Chain
from lightning_modules.networks.plugin import PluginNetwork
from lightning_modules.scoring.sources import as_tensor, evaluating

SIGNED = [-1.0, 1.0]
# FFA-Net's statistics of RESIDE, which later dehazers copy. They normalise only the input with them.
RESIDE = {"mean": [0.64, 0.6, 0.58], "std": [0.14, 0.15, 0.152]}
USUAL_INPUTS: list[PixelRange] = [UNIT, SIGNED, [0.0, 255.0], IMAGENET, RESIDE]
PAIRS, SIDE = 6, 128
CLEAR_GAIN_DB = 2.0


class Ranges(NamedTuple):
    input: PixelRange
    output: PixelRange


class RangeAdvice(NamedTuple):
    given: Ranges
    better: Ranges
    given_psnr: float
    better_psnr: float

    def finding(self) -> str:
        """Words that go between "The weights" and the remedy."""
        return (
            f"may be for another pixel range. On a few shrunken pairs they score {self.better_psnr:.1f} dB "
            f"with {_described(self.better)}, and {self.given_psnr:.1f} dB with {_described(self.given)}. "
            "If their training code agrees,"
        )

    def options(self) -> dict[str, PixelRange]:
        """The model's options that select the better ranges."""
        options = {"input_range": self.better.input}
        if any(ranges.input != ranges.output for ranges in (self.given, self.better)):
            options["output_range"] = self.better.output
        return options


def range_advice(
    dehazer: Dehazer, pairs: Mapping[str, Sequence[Pair]], device: torch.device
) -> RangeAdvice | None:
    """Try a plugin under the usual ranges. `pairs` is keyed by the location of their shards."""
    network = dehazer.network if isinstance(dehazer, Chain) else dehazer
    if not isinstance(network, PluginNetwork) or not network.takes_ranges():
        return None
    if not (samples := list(_samples(pairs))):  # Hazy photos have no ground truth to judge a range by.
        return None
    hazy, clear = torch.stack(samples, 1).to(device)
    # A network may refuse the small images, and then nothing is known.
    with evaluating(dehazer.to(device)), suppress(PluginError):
        return _advice(network, dehazer.enhance_input(hazy) if isinstance(dehazer, Chain) else hazy, clear)
    return None


def _advice(network: PluginNetwork, hazy: Tensor, clear: Tensor) -> RangeAdvice | None:
    def psnr(image: Tensor, pixels: PixelRange) -> float:
        image = to_unit(pixels).to(image.device)(image).nan_to_num().clamp(0, 1)
        # Two images that differ by rounding alone are equally good.
        return -10 * float((image - clear).square().mean((1, 2, 3)).clamp(min=1e-5).log10().mean())

    given = Ranges(network.input_range, network.output_range)
    given_psnr, candidates = 0.0, []
    for input_range in [given.input, *(each for each in USUAL_INPUTS if each != given.input)]:
        image = from_unit(input_range).to(hazy.device)(hazy)
        output = torch.cat([network.in_own_range(one).image for one in image.split(1)])
        if input_range == given.input:
            given_psnr = psnr(output, given.output)
        for output_range in [UNIT] if input_range == RESIDE else [input_range, UNIT, SIGNED]:
            # Mismatched ranges change the contrast, which can pass for dehazing even without a network.
            margin = -CLEAR_GAIN_DB if output_range == input_range else CLEAR_GAIN_DB
            least = max(psnr(image, output_range) + margin, psnr(hazy, UNIT) - CLEAR_GAIN_DB)
            if (score := psnr(output, output_range)) >= max(least, given_psnr + CLEAR_GAIN_DB):
                candidates.append(RangeAdvice(given, Ranges(input_range, output_range), given_psnr, score))
    return max(candidates, key=lambda advice: advice.better_psnr, default=None)


def _samples(pairs: Mapping[str, Sequence[Pair]]) -> Iterator[Tensor]:
    """Yield the hazy and clear image of a few pairs from each source, as 2 x 3 x `SIDE` x `SIDE`."""
    for location, listed in pairs.items():
        count = min(len(listed), max(1, PAIRS // len(pairs)))
        for pair in (listed[index * len(listed) // count] for index in range(count)):
            if pair.clear is None:
                break
            images = (decode(read_image(location, side)) for side in pair.images)
            both = [as_tensor(centre_crop(each, pair.hazy.height, pair.hazy.width), CPU) for each in images]
            yield F.interpolate(torch.cat(both), (SIDE, SIDE), mode="area")


def _described(ranges: Ranges) -> str:
    if ranges.input == ranges.output:
        return f"the range {range_text(ranges.input)}"
    return f"inputs in {range_text(ranges.input)} and outputs in {range_text(ranges.output)}"
