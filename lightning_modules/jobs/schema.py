"""The inputs and results of one training job, as plain data. This module does not import torch."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from data_shards.common.plugins.code import Code
from data_shards.common.plugins.references import is_reference
from lightning_modules.jobs.detection_task import DetectionTask

Options = dict[str, Any]
ImageScores = dict[str, dict[str, list[float]]]
"""Scores by source and then by metric, with one score per image in the manifest's order."""
Steps = Annotated[int, BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)]
"""An integer that may be written as 5e5, which YAML reads as a float."""
Means = dict[str, dict[str, float]]
Tiles = dict[str, int]
"""The side of the tiles in which a source's images are scored. An absent source is scored whole."""
CURVE_POINTS = 200
"""How many curve points a trial keeps, over all its stages."""


def mean_scores(repeats: Iterable[ImageScores]) -> Means:
    """Average each source's and metric's scores over the images, and then over the `repeats`."""
    repeats = list(repeats)
    return {
        source: {metric: fmean([fmean(each[source][metric]) for each in repeats]) for metric in metrics}
        for source, metrics in (repeats[0] if repeats else {}).items()
    }


def describe_size(resize: int | None, tiles: Tiles) -> str:
    """The part of a protocol that says at what size images are scored, and in what tiles."""
    size = f"whole images shrunk to {resize} pixels" if resize else "whole images at full size"
    return ", ".join(
        [size, *(f"{source} in tiles of {side} pixels" for source, side in sorted(tiles.items()))]
    )


def name_of(choice: str | Options) -> str:
    """The name of an optimiser or a schedule, which is written alone or in a mapping with its options."""
    return choice if isinstance(choice, str) else str(choice["name"])


def options_of(choice: str | Options) -> Options:
    return {} if isinstance(choice, str) else {key: value for key, value in choice.items() if key != "name"}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Optimisation(Strict):
    steps: Annotated[Steps, Field(gt=0)] = 20_000
    """The number of optimiser steps."""
    crop: PositiveInt | Literal["full"] = 240
    """The side of the square training crops, or `full` for whole images."""
    batch: PositiveInt = 2
    """The batch size: crops per step, over all devices together."""
    lr: PositiveFloat = 1e-4
    """The peak learning rate."""
    schedule: str | Options = "cosine"
    """The learning rate schedule: `cosine`, `linear`, `constant`, `final_quarter`, `final_sixth`, `step`,
    `multistep`, `cosine_restarts` or a class's import path, or a mapping of `name` and its options."""
    warmup: Annotated[Steps, Field(ge=0)] = 0
    """The number of steps over which the learning rate rises from zero."""
    optimizer: str | Options = "adam"
    """`adam`, `adamw`, `sgd` or a class's import path, or a mapping of `name` and its options."""
    weight_decay: NonNegativeFloat = 0.0
    clip: NonNegativeFloat = 0.0
    """The largest gradient norm. 0 turns clipping off."""
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The decay of a moving average of the weights, which is then scored and saved. 0 turns it off."""
    accumulate: PositiveInt = 1
    """Accumulate gradients over this many micro-batches, to save memory. The batch size stays the same."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """The precision of the network's training pass. `float16` scales the loss. Losses and scoring use
    float32. In training, a GPU may run float32 convolutions in TF32, as PyTorch does by default."""
    epochs: PositiveInt | None = None
    """For a LightningModule: the number of equal epochs into which the steps are divided."""

    @property
    def scheduled_steps(self) -> int:
        """The steps that the schedule spans."""
        return self.steps


class StageSettings(Optimisation):
    """One stage with every shorthand written out, so that equal stages compare equal."""

    part: str
    mixture: dict[int, dict[str, float]]
    augment: dict[str, dict[str, Options]]
    loss: dict[str, Options]
    steps_before: int = 0
    """The steps of the earlier stages whose optimiser and schedule this one keeps."""
    steps_after: int = 0
    """The steps of the later stages that keep this one's optimiser and schedule."""
    mixed_before: int = 0
    """How many of `steps_before` drew this same mixture and batch size, so that their quotas go on."""

    @property
    def scheduled_steps(self) -> int:
        return self.steps_before + self.steps + self.steps_after

    @property
    def can_branch(self) -> bool:
        """Whether the mixture search may swap the schedule for one that decays only in a branch."""
        return not (self.steps_before or is_reference(name_of(self.schedule)))


class Job(BaseModel):
    """One stage of one trial, or a range of its steps. A job without a stage only scores the model."""

    id: str
    model: Options
    stage: StageSettings | None
    seed: int
    parent: str | None = None
    """The job whose weights this one starts from."""
    weights: Path | None = None
    """The initial weights of a job without a parent. If None, they are random."""
    earlier_steps: int = 0
    """The number of steps in the trial's earlier stages."""
    first_step: int = 0
    """The first step within the stage. Above 0, the job also resumes its parent's optimiser state."""
    last_step: int = 0
    is_branch: bool = False
    """Whether the job's mixture starts at `first_step` instead of at the start of the stage."""
    split: Literal["val", "test"] = "val"
    fold: int = 0
    """Which of the run's folds it trains and is validated on."""
    tiles: Tiles = {}
    """Sources that other jobs of the run had to score in tiles, so that this one scores them alike."""
    curve_points: int = CURVE_POINTS
    """How many curve points the whole stage keeps."""
    allowed_steps: int | None = None
    """The job saves a checkpoint and pauses after this many steps, or after `allowed_seconds`."""
    allowed_seconds: float | None = None

    @property
    def steps(self) -> int:
        return self.last_step - self.first_step


class SourceData(BaseModel):
    location: str
    scored: Literal["val", "all"]
    masked: list[str] = []
    """Keys of the pairs that would leak a photo from one split into another."""
    swapped: list[str] = []
    """Keys of the pairs that this fold moves between training and validation."""


class RuntimeConfig(BaseModel):
    """The settings that all the jobs of a run share: data, metrics, folders and resources."""

    sources: dict[str, SourceData]
    folds: list[dict[str, SourceData]] = []
    """The sources on folds 1 and up. `sources` is fold 0."""
    metrics: list[str]
    detection: DetectionTask | None = None
    resize: int | None = None
    checkpoints: Path
    samples: Path | None = None
    """The folder in which a job that ends a stage saves a picture of its outputs."""
    checkpoint_seconds: float = 300
    validate_every: int | None = None
    gpu_share: float = 0
    threads: int = 1
    loader_workers: int | None = None
    """The number of DataLoader workers. None means `decoding_workers`, or 0 if every image is cached."""
    decoding_workers: int = 0
    code: Code = Code()
    """The snapshot of the plugins' source."""
    compile: bool = False
    cuda_graph: bool = True

    def on_fold(self, fold: int) -> "RuntimeConfig":
        """These settings with that fold's `sources`. The folds repeat in a cycle."""
        folds = [self.sources, *self.folds]
        return self.model_copy(update={"sources": folds[fold % len(folds)], "folds": []})

    def checkpoint(self, job: str) -> Path:
        return self.checkpoints / f"{job}.pt"

    @property
    def pause_marker(self) -> Path:
        """Running jobs save a checkpoint and pause once this file is not empty."""
        return self.checkpoints / ".pause"


LOSS, LEARNING_RATE, GRADIENT_NORM, SPEED = "loss", "lr", "grad_norm", "steps_per_second"
"""The names of the curves that every trial has."""
LOSS_SCALE = "loss_scale"


class CurvePoint(BaseModel):
    """Finite values by name, such as `loss`, `loss/ssim` and `lr`, after `step` steps of the trial.

    A job that resumes after a kill sends the points since its checkpoint again, for the same steps.
    """

    step: int
    values: dict[str, float]


class Update(BaseModel):
    """A running job's progress. `step` counts from the trial's start, and `taken` from this attempt's."""

    step: int
    taken: int = 0
    loss: float | None = None
    means: Means | None = None
    """The mean score per source and metric, if this step was validated."""
    points: list[CurvePoint] = []
    """The curve points since the last update. Each is sent once."""


class Outcome(BaseModel):
    status: Literal["finished", "paused", "diverged", "out_of_memory", "failed"]
    step: int = 0
    taken: int = 0
    loss: float | None = None
    points: list[CurvePoint] = []
    """The curve points that no update has carried."""
    seconds: float = 0
    delivered: dict[str, int] = {}
    """Crops of each source that reached the model, earlier stages included."""
    scores: ImageScores = {}
    tiles: Tiles = {}
    seconds_per_image: float = 0
    labels: dict[str, list[dict[str, str]]] = {}
    """The true and the predicted haze class of each image, per source, if the model classifies haze."""
    message: str = ""
    is_environment_fault: bool = False
    """Whether the job paused because of a fault of the machine or the storage, which `message` names."""
    lost_checkpoint: str | None = None
    """The job whose checkpoint was damaged or missing, if that is why this one paused."""
