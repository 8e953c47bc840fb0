"""When a stage is validated on its way, and the quick validation of one that is too short for several."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from data_shards.storage.pairs import PairReader
from lightning_modules.dehazer import Dehazer
from lightning_modules.distributed import ranks
from lightning_modules.jobs.schema import StageSettings
from lightning_modules.methods.curves import Curves
from lightning_modules.scoring.sources import DivergedError, as_tensor, evaluating, image_scorer

Size = tuple[int, int]

MOST_WHOLE = 9
SEVERAL = 4
WHOLE_SHARE, QUICK_SHARE = 0.1, 0.05
"""The shares of a stage's training that each kind of validation may cost."""
LEAST_STEPS = 40
"""A shorter stage is only scored at its end."""
PASSES_IN_A_STEP = 3
"""A training step costs about as much as three forward passes."""
MOST_QUICK_CROPS = 16
QUICK_METRICS = ("psnr", "ssim")
LEAST_QUICK_SIDE = 32
WHOLE_IMAGE_QUICK_SIDE = 256


class Validations(NamedTuple):
    """The steps of a stage after which it is validated. They depend on its settings, never on a clock."""

    whole: Sequence[int] = ()
    quick: Sequence[int] = ()
    crops: int = 0
    """How many crops of each source a quick validation scores."""


def evenly(steps: int, count: int) -> list[int]:
    """At most `count` evenly spaced steps, of which `steps` is the last."""
    return sorted({-(-steps * index // count) for index in range(1, count + 1)})


def plan_validations(
    stage: StageSettings, asked: int | None, sizes: Mapping[str, Sequence[Size]]
) -> Validations:
    """`asked` is the user's `validate_every`, and `sizes` lists each source's validation images."""
    if asked:
        return Validations(range(asked, stage.steps, asked))
    pixels = [math.prod(size) for source in sizes.values() for size in source]
    if stage.steps < LEAST_STEPS or not pixels:
        return Validations()
    crop_pixels = sum(pixels) / len(pixels) if stage.crop == "full" else stage.crop**2

    def in_steps(scored_pixels: int) -> float:
        # Scoring even a small image waits for the device, which costs about a step.
        return max(1, scored_pixels / (PASSES_IN_A_STEP * stage.batch * crop_pixels))

    count = min(MOST_WHOLE, int(WHOLE_SHARE * stage.steps / sum(map(in_steps, pixels))))
    whole = evenly(stage.steps, count + 1)[:-1]
    if count + 1 >= SEVERAL:
        return Validations(whole)
    crops = QUICK_SHARE * stage.steps / (SEVERAL * len(sizes) * in_steps(_quick_side(stage) ** 2))
    return Validations(whole, evenly(stage.steps, SEVERAL), max(1, min(MOST_QUICK_CROPS, int(crops))))


def _quick_side(stage: StageSettings) -> int:
    """A multiple of the training crop, which the network is known to accept."""
    if stage.crop == "full":
        return WHOLE_IMAGE_QUICK_SIDE
    return stage.crop * math.ceil(LEAST_QUICK_SIDE / stage.crop)


def validate_quickly(
    dehazer: Dehazer,
    readers: Mapping[str, PairReader],
    stage: StageSettings,
    crops: int,
    device: torch.device,
    curves: Curves,
) -> None:
    """Log the scores of the centres of `crops` evenly spaced images of each source. The ranks share them."""
    side, score = _quick_side(stage), image_scorer(QUICK_METRICS)
    paired = [name for name, reader in readers.items() if reader.is_paired]
    chosen = [(name, number - 1) for name in paired for number in evenly(len(readers[name]), crops)]
    with evaluating(dehazer):
        for source, index in chosen[ranks.rank() :: ranks.count()]:
            top, left = (max(0, length - side) // 2 for length in readers[source].size(index))
            pair = readers[source][index]
            hazy, clear = (as_tensor(image[top : top + side, left : left + side], device) for image in pair)
            try:
                scores = score(dehazer(hazy), clear)
            except DivergedError:  # This leaves a gap in the curve. Only whole images can end a trial.
                scores = dict.fromkeys(QUICK_METRICS, math.nan)
            for metric, value in scores.items():
                curves.log(f"val_crops/{source}/{metric}", value)
