"""A few steps and one image of a job, to meet its failures and learn its speed before it is paid for."""

import itertools
import math
import statistics
import time
from dataclasses import dataclass

import torch
from pytorch_lightning import Callback, Trainer

from lightning_modules.data import open_stream, step_loader
from lightning_modules.devices import claim_device
from lightning_modules.fitting import fit
from lightning_modules.methods import METHODS
from lightning_modules.models import build_model
from lightning_modules.scoring import evaluating, image_scorer
from lightning_modules.settings import Job, Workplace

MOST_STEPS = 12
ENOUGH_SECONDS = 1.0
# A full-size image can take a CPU minutes, and it is a GPU whose memory is in doubt.
LARGEST_SIDE_ON_CPU = 256


@dataclass(frozen=True)
class Speed:
    seconds_per_step: float
    seconds_per_scored_pixel: float


class _Stopwatch(Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())
        trainer.should_stop = self.ends[-1] - self.ends[0] > ENOUGH_SECONDS


def rehearse(job: Job, workplace: Workplace, largest: tuple[int, int]) -> Speed:
    """`largest` is the height and width of the largest image that will be scored."""
    with claim_device(workplace) as device:
        dehazer, per_step = build_model(job.model), 0.0
        if job.stage is not None:
            stream, watch = open_stream(job.stage, workplace, job.seed), _Stopwatch()
            stage = job.stage.model_copy(update={"steps": max(job.stage.steps, MOST_STEPS)})
            method = METHODS[dehazer.parts()[stage.part].method](dehazer, stage, stream.names)
            fit(method, step_loader(stream, range(MOST_STEPS)), device, watch)
            per_step = statistics.median(later - earlier for earlier, later in itertools.pairwise(watch.ends))
            dehazer = build_model(job.model)
        size = largest if device.type == "cuda" else [min(side, LARGEST_SIDE_ON_CPU) for side in largest]
        image = torch.rand(1, *size, 3, device=device).permute(0, 3, 1, 2)
        began = time.perf_counter()
        with evaluating(dehazer.to(device)):
            image_scorer(workplace.metrics)(dehazer(image).nan_to_num(), image)
        return Speed(per_step, (time.perf_counter() - began) / math.prod(size))
