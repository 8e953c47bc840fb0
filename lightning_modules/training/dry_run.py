"""A dry run of a job: a few steps and one scored image, to find its errors and measure its speed."""

import itertools
import math
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.hardware.devices import CPU, claim_device, synchronize
from lightning_modules.jobs.own_code import OWN_PARTS
from lightning_modules.jobs.schema import Job, RuntimeConfig, StageSettings
from lightning_modules.losses.weighted import WeightedLoss
from lightning_modules.methods import METHODS
from lightning_modules.networks.building import build_model
from lightning_modules.scoring.sources import evaluating, image_scorer
from lightning_modules.scoring.tile_choice import TileChoice
from lightning_modules.training.batches import open_stream, step_batches, validation_readers
from lightning_modules.training.own_module.training import OwnTraining
from lightning_modules.training.trainer import fit

MAX_STEPS = 12
ENOUGH_SECONDS = 1.0
# A full-size image can take minutes on a CPU, and only a GPU's memory needs the full-size test.
LARGEST_SIDE_ON_CPU = 256
SMALL_CROPS = (64, 128, 256)


@dataclass(frozen=True)
class Speed:
    seconds_per_step: float
    seconds_per_scored_pixel: float


class _TimedEnoughError(Exception):
    """Ends a dry run's training early."""


class _Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.ends: list[float] = []

    def after_step_or_stop(self) -> None:
        self.after_step()
        if self.has_enough:
            raise _TimedEnoughError

    def after_step(self) -> None:
        synchronize(self._device)
        self.ends.append(time.perf_counter())

    @property
    def has_enough(self) -> bool:
        return bool(self.ends) and self.ends[-1] - self.ends[0] > ENOUGH_SECONDS


def dry_run(job: Job, runtime: RuntimeConfig, largest: tuple[int, int], ranks: int, small: bool) -> Speed:
    """Time one rank's share of `job`, which will run on this many `ranks`.

    `largest` is the height and width of the largest image that will be scored. With `small`, two small crops
    replace the batch. That finds errors on a machine too small for the job, but does not measure its speed.
    """
    with claim_device(runtime) as device:
        dehazer, per_step = build_model(job.model), 0.0
        if job.stage is not None:
            stage = _small_stage(dehazer, job.stage) if small else _one_ranks_stage(dehazer, job.stage, ranks)
            per_step = _step_seconds(dehazer, job, stage, runtime, device)
            dehazer = build_model(job.model)
        height, width = (min(side, LARGEST_SIDE_ON_CPU) if device == CPU else side for side in largest)
        with evaluating(dehazer.to(device)):
            choice = TileChoice(dehazer, {"the largest source": (height, width)}, device, {})
            seconds = choice.retrying(lambda: _scoring_seconds(choice, height, width, runtime))
        return Speed(per_step, seconds / (height * width) / ranks)


def _step_seconds(
    dehazer: Dehazer, job: Job, stage: StageSettings, runtime: RuntimeConfig, device: torch.device
) -> float:
    # The stage's own schedule may end before these steps do.
    steps = stage.steps if stage.steps >= MAX_STEPS else MAX_STEPS * (stage.epochs or 1)
    stage = stage.model_copy(update={"steps": steps, "schedule": "constant"})
    stream, watch = open_stream(stage, runtime, job.seed), _Stopwatch(device)
    batches = step_batches(stream, range(MAX_STEPS), runtime.model_copy(update={"loader_workers": 0}), device)
    if stage.part in OWN_PARTS:
        own = OwnTraining(dehazer, job.model, stage, stream.names, device)
        needed = itertools.takewhile(lambda _: not watch.has_enough, batches)
        with TemporaryDirectory() as folder, own.plugin.target.blamed("in training"):
            own.fit(needed, watch.after_step, Path(folder), partial(validation_readers, runtime))
    else:
        method = METHODS[dehazer.parts()[stage.part].method](dehazer, stage, stream.names, device)
        method.speed_up(job.model, runtime.model_copy(update={"compile": False}), device)
        with suppress(_TimedEnoughError):
            fit(method, batches, device, watch.after_step_or_stop)
        method.free_memory()
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(watch.ends))


def _scoring_seconds(choice: TileChoice, height: int, width: int, runtime: RuntimeConfig) -> float:
    with choice.dehazer_for("the largest source") as dehazer:
        image = torch.rand(1, height, width, 3, device=choice.device).permute(0, 3, 1, 2)
        began = time.perf_counter()
        image_scorer(runtime.metrics)(dehazer(image).nan_to_num(nan=0, posinf=1, neginf=0), image)
        return time.perf_counter() - began


def _one_ranks_stage(dehazer: Dehazer, stage: StageSettings, ranks: int) -> StageSettings:
    batch = stage.batch // ranks
    accumulate = min(stage.accumulate, batch)
    if ranks > 1 and stage.crop != "full" and not _can_train(dehazer, stage.crop, batch // accumulate):
        batch = 2 * accumulate  # Alone, this rank's batch norm would lack the other ranks' crops.
    return stage.model_copy(update={"batch": batch, "accumulate": accumulate})


def _small_stage(dehazer: Dehazer, stage: StageSettings) -> StageSettings:
    batch, crop = min(2, stage.batch), math.inf if stage.crop == "full" else stage.crop
    least = WeightedLoss(stage.loss).smallest_side if dehazer.parts()[stage.part].takes_loss else 1
    # Each side keeps the real crop's remainder by 64, since a user's network may depend on it.
    sides = [side + (0 if stage.crop == "full" else stage.crop % 64) for side in SMALL_CROPS]
    usable = (side for side in sides if least <= side < crop and _can_train(dehazer, side, batch))
    return stage.model_copy(update={"batch": batch, "accumulate": 1, "crop": next(usable, stage.crop)})


def _can_train(dehazer: Dehazer, crop: int, batch: int) -> bool:
    try:
        dehazer.check_training(TrainingShape(crop, crop, batch, quarter_turns=False))
    except InputError:
        return False
    return True
