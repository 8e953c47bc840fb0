"""The pydantic model of a sweep file. The reference page and the JSON Schema are generated from it."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from data_shards.errors import InputError
from data_shards.ingest.options import ShardOptions
from lightning_modules.detection import DEFAULT_CONFIDENCE, DEFAULT_DETECTOR
from lightning_modules.jobs.detection_task import DETECTION, DETECTION_METRICS
from lightning_modules.jobs.schema import Optimisation, Options, Steps, Strict
from sweeps.config.wandb_section import Wandb

MAX_SOURCES = 10
MAX_TRIALS = 100_000
KEPT_FIELDS = ("optimizer", "lr", "weight_decay", "schedule", "warmup", "ema")
"""What a stage with `keep_optimizer` takes from the stage before it."""
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Role = Literal["train", "test", "objective"]
PHOTO_METRIC = "entropy"
"""What scores hazy photos, and ranks by them, unless the user names another metric.
It loses least in benchmarks/hidden_truth.py."""
NEVER_TRAINS = (
    "hazy photos with no ground truth cannot train. Add `role: objective` to rank the trials by them, or "
    "`role: test` to score them only."
)


def _folder_name(name: str) -> str:
    if not name.strip(". ") or len(name) > 100 or re.search(r"[/\\\x00-\x1f\x7f-\x9f]", name):
        raise ValueError("this names a folder. Use up to 100 printable characters, without slashes.")
    return name


Name = Annotated[
    str,
    BeforeValidator(lambda name: str(name) if isinstance(name, int | float) else name),
    AfterValidator(_folder_name),
]


class Source(ShardOptions, Strict):
    path: str
    """Shards (a folder or an `s3://` URL) or a raw dataset, relative to the sweep file."""
    role: Role = "train"
    """A `test` source is scored on all its images, and is never part of a mixture or the objective. An
    `objective` source is hazy photos with no ground truth, which rank the trials and never train."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, written: Any) -> Any:
        if isinstance(written, dict) and written.get("role") == "objective":
            return {"hazy_only": True, **written}
        return {"path": written} if isinstance(written, str) else written

    @model_validator(mode="after")
    def _role_suits_the_images(self) -> Self:
        if self.hazy_only and self.role == "train":
            raise ValueError(NEVER_TRAINS)
        if self.role == "objective" and not self.hazy_only:
            raise ValueError("`role: objective` is for hazy photos. Remove it, or remove `hazy_only`.")
        return self


class _Stageable(Optimisation):
    mixture: str | float | list[float] | Options = "equal"
    """A ratio (`5:1:0`), weights by source, one source, `equal`, `natural`, a temperature or a schedule."""
    augment: str | Options = "upright"
    """One augmentation policy for all sources, or one per source."""
    loss: str | Options = {"l1": 1}
    """The weight of each loss. A loss with options is a mapping that holds its `weight`."""
    weight_decay: NonNegativeFloat | None = None  # type: ignore[assignment]
    """It is decoupled under `adamw`, and an L2 penalty under `adam` and `sgd`. By default 0, or the default
    of an optimiser that is given by its import path."""


class Stage(_Stageable):
    """One stage of training. It inherits from `trial` every field that it does not set."""

    part: str | None = None
    """Which part of the model to train, such as `teacher`. By default, each in turn."""
    keep_optimizer: bool = False
    """Go on with the optimiser, the schedule and the moving average of the stage before."""

    def decides(self, field: str | int) -> bool:
        """Whether the trial's value of `field` has no say in this stage."""
        return field in self.model_fields_set or (self.keep_optimizer and field in KEPT_FIELDS)


class TrialSection(_Stageable):
    model: str | Options = "ffa_net"
    """A name from `hazesweep models` or `my_file.py:MyNet`, or a mapping of `name` and its options."""
    weights: str | None = None
    """A hazesweep checkpoint or published weights to start from, relative to the sweep file."""
    seed: Seed = 0
    """The seed for the initial weights and the crops."""
    stages: Annotated[list[Stage], Field(max_length=20)] = []
    """Stages that are trained one after another. Each starts a new optimiser, unless it keeps the last."""

    @model_validator(mode="before")
    @classmethod
    def _holds_one_value_each(cls, written: Any) -> Any:
        for field, value in written.items() if isinstance(written, dict) else ():
            is_ratio = (
                field == "mixture"
                and isinstance(value, list)
                and not any(isinstance(part, str | dict) for part in value)
            )
            if isinstance(value, list) and field in cls.model_fields and field != "stages" and not is_ratio:
                raise ValueError(f"a trial has one {field}. To try several, list them under `space`.")
        return written

    @field_serializer("stages")
    def _as_written(self, stages: list[Stage]) -> list[Options]:
        return [stage.model_dump(exclude_unset=True) for stage in stages]


class Range(Strict):
    low: int | float
    """Smallest value. Values are integers if the field takes only integers."""
    high: int | float
    """Largest value."""
    log: bool = False
    """Sample evenly on a logarithmic scale."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) is not below high ({self.high}). Swap or widen them.")
        if self.log and self.low <= 0:
            raise ValueError("a log range cannot reach zero. Make low positive, or remove `log`.")
        return self


class Bounds(Strict):
    low: Annotated[float, Field(ge=0, le=1)] = 0
    """Smallest share of the source."""
    high: Annotated[float, Field(ge=0, le=1)] = 1
    """Largest share."""

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, written: Any) -> Any:
        is_pair = isinstance(written, list) and len(written) == 2
        return {"low": written[0], "high": written[1]} if is_pair else written

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high}). Swap them.")
        return self


class Simplex(Strict):
    simplex: dict[str, Bounds]
    """Bounds on the shares, by source. The bare word `simplex` has none."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, written: Any) -> Any:
        return {"simplex": {}} if written == "simplex" else written


def _kind_of_dimension(written: Any) -> str:
    is_bounded = isinstance(written, dict) and "simplex" in written
    if is_bounded or isinstance(written, Simplex) or written == "simplex":
        return "a simplex"
    return "a list" if isinstance(written, list) else "a range"


Dimension = Annotated[
    Annotated[list[Any], Tag("a list")]
    | Annotated[Range, Tag("a range")]
    | Annotated[Simplex, Tag("a simplex")],
    Discriminator(_kind_of_dimension),
]


class SearchSection(Strict):
    method: Annotated[str, Field(min_length=1)] | None = None
    """By default `grid` if `space` holds only lists, else `tpe`."""
    trials: Annotated[int, Field(gt=0, le=MAX_TRIALS)] | None = None
    """Configurations to train. By default the whole grid, 20, or as many as `steps` or `gpu_hours` allow."""
    steps: Annotated[Steps, Field(gt=0)] | None = None
    """A hard cap on the optimiser steps of the whole sweep."""
    gpu_hours: PositiveFloat | None = None
    """A hard cap on GPU-hours. A trial on the CPU counts as one device."""
    early_stopping: bool | None = None
    """Prune the worse half of the trials at 25% and 50% of the steps. On for `tpe` and `random`."""
    seeds: (
        Annotated[int, Field(gt=0, le=100)] | Annotated[list[Seed], Field(min_length=1, max_length=100)]
    ) = 1
    """The seeds for every configuration: a count, starting from `trial.seed`, or a list."""
    confirm: Annotated[int, Field(ge=0, le=100)] = 2
    """The most fresh seeds: for the finalists, or for repeats of the mixture search. 0 also turns off test
    scoring. The mixture search takes 1 by default, or up to 7 if `steps` or `gpu_hours` pays for them."""
    mixtures: Annotated[list[str | dict[str, NonNegativeFloat]], Field(max_length=100)] = []
    """Your own mixtures for the mixture search to branch on too. They can be added to a finished search."""
    folds: Annotated[int, Field(gt=0, le=100)] | None = None
    """The folds of a source with under 20 validation scenes: each fresh seed validates on another. By
    default a fold has about ten scenes. 1 keeps the fixed split."""
    seed: Seed = 0
    """The seed for the search's own random choices."""


class Objective(Strict):
    metric: str = "psnr"
    """The metric that ranks configurations. With a `role: objective` source it must need no reference, and
    defaults to `entropy`."""
    across: Literal["mean", "worst"] | dict[str, NonNegativeFloat] = "mean"
    """How to combine the sources' validation scores: their mean, the worst one, or a weighted mean.
    If some sources have `role: objective`, the mean and the worst are over those alone."""
    tolerance: PositiveFloat | None = None
    """An answer is `decided` once it is at most this far behind the best. By default 0.3 dB for PSNR, 0.01
    for SSIM and detection scores, and 2% of the hazy input's score for any other metric."""


class Detection(Strict):
    path: str
    """A VOC or COCO set, relative to the sweep file."""
    detector: str = DEFAULT_DETECTOR
    """A Hugging Face name or folder, or a torchvision name."""
    classes: dict[str, str] = {}
    """Classes to rename, in both the set and the detector, as in `{van: car}`."""
    confidence: Annotated[float, Field(ge=0, le=1)] = DEFAULT_CONFIDENCE
    """The confidence threshold for precision, recall and F1."""
    val: PositiveInt | None = None
    """The number of validation scenes, which every trial is scored on. By default half, and at most 200."""
    test: NonNegativeInt | None = None
    """The number of test scenes, which never affect the ranking. By default the rest, and at most 1,000."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, written: Any) -> Any:
        return {"path": written} if isinstance(written, str) else written

    def located(self, locate: Callable[[str], str]) -> Self:
        folder = locate(self.detector)
        detector = folder if Path(folder, "config.json").exists() else self.detector
        return self.model_copy(update={"path": locate(self.path), "detector": detector})


class Resources(Strict):
    gpus_per_trial: NonNegativeFloat | None = None
    """By default 1 where there is a GPU. A fraction shares a card, and 0 trains on the CPU."""
    workers_per_trial: PositiveInt | None = None
    """Processes (ranks) that share each batch. By default one per GPU, or one on the CPU."""
    cpus_per_trial: PositiveInt | None = None
    """By default the cores are divided among the trials that run at once."""
    concurrent_trials: PositiveInt | None = None
    """By default as many as the devices and the memory allow."""
    loader_workers: NonNegativeInt | None = None
    """Processes that prepare batches for one trial. By default up to 4 on a GPU if images are not cached."""
    checkpoint_seconds: PositiveFloat = 300
    """Seconds between checkpoints. A killed trial loses at most this much work."""
    compile: bool = False
    """Run the network's training pass through `torch.compile`."""
    cuda_graph: bool = True
    """On one GPU, replay each step of a built-in network and loss as a CUDA graph. Results do not change."""

    @model_validator(mode="after")
    def _ranks_fit(self) -> Self:
        gpus = self.gpus_per_trial or 0
        if gpus > 1 and gpus % 1:
            raise ValueError("several GPUs must be whole ones. Round `gpus_per_trial`.")
        if gpus and self.workers != max(1, gpus):
            raise ValueError(
                f"each rank needs a GPU to itself, so {gpus:g} GPU(s) cannot serve {self.workers} rank(s). "
                "Remove `workers_per_trial`."
            )
        if (self.cpus_per_trial or self.workers) < self.workers:
            raise ValueError(f"each rank needs a core. Raise `cpus_per_trial` to {self.workers}.")
        return self

    @property
    def workers(self) -> int:
        return self.workers_per_trial or max(1, int(self.gpus_per_trial or 0))

    def in_one_process(self) -> Self:
        gpus = self.gpus_per_trial and min(1.0, self.gpus_per_trial)
        return self.model_copy(update={"gpus_per_trial": gpus, "workers_per_trial": None})


class Sweep(Strict):
    name: Name
    """Names the run folder and the W&B group. By default the file's name."""
    sources: Annotated[dict[str, Source], Field(min_length=1)]
    """Datasets by name: a path, or a mapping that holds one."""
    train_on: Literal["train", "all"] = "train"
    """`all` trains a final model on every scene that is not a test scene, so it has no validation scores."""
    trial: TrialSection = TrialSection()
    """The settings that all trials share."""
    space: dict[str, Dimension] = {}
    """Fields of `trial` by dotted path, each with a list, a range or (for a mixture) `simplex`."""
    rows: dict[Name, Options] | list[Options] = {}
    """Named sets of overrides by dotted path: a mapping by name, or a list whose items hold a `name`."""
    search: SearchSection = SearchSection()
    """How the space is explored."""
    objective: Objective = Objective()
    """The score by which configurations are ranked."""
    metrics: list[str] = []
    """Metrics to score in addition to PSNR, SSIM and the objective's metric."""
    detection: Detection | None = None
    """Also score what a detector finds: `map50`, `map50_95`, `precision`, `recall` and `f1`."""
    resize: Annotated[int, Field(ge=16)] | None = None
    """Shrink every image to this longest side, for training and scoring. It is part of the protocol."""
    validate_every: PositiveInt | None = None
    """Steps between validations. By default up to ten in a stage, as many as a tenth of its cost pays for."""
    resources: Resources = Resources()
    """The hardware for each trial."""
    wandb: Wandb | None = None
    """Mirror the trials to Weights & Biases."""

    @field_validator("search", "objective", "wandb", mode="before")
    @classmethod
    def _is_a_section(cls, written: Any, context: ValidationInfo) -> Any:
        examples = {"search": "{method: tpe}", "objective": "{metric: ssim}", "wandb": "{project: dehaze}"}
        if isinstance(written, str | bool):
            raise ValueError(f"this is a section. Write it like {examples[str(context.field_name)]}.")
        return written

    @field_validator("space", mode="before")
    @classmethod
    def _holds_dimensions(cls, space: Any) -> Any:
        for path, written in space.items() if isinstance(space, dict) else ():
            is_range = isinstance(written, dict) and bool({"low", "high", "simplex"} & set(written))
            if not (is_range or written == "simplex" or (isinstance(written, list) and written)):
                raise InputError(
                    "this must be a list of values, a range like {low: 0, high: 1}, or `simplex`. "
                    "Name an inner field with dots, as in `loss.ssim: [0, 0.2]`.",
                    ("space", path),
                )
        return space

    @model_validator(mode="after")
    def _sources_are_usable(self) -> Self:
        for name in self.sources:
            if name in ("equal", "natural", "temperature", "schedule", "policy") or set(name) & set(".:[]"):
                raise InputError(
                    "this name could be misread in a mixture or a path. Rename it.", ("sources", name)
                )
        if not 0 < len(self.training_sources) <= MAX_SOURCES:
            raise InputError(f"between 1 and {MAX_SOURCES} sources must have `role: train`.", ("sources",))
        return self

    @model_validator(mode="after")
    def _photos_get_a_metric(self) -> Self:
        if self.objective_photos and "metric" not in self.objective.model_fields_set:
            self.objective = self.objective.model_copy(update={"metric": PHOTO_METRIC})
        return self

    @model_validator(mode="after")
    def _suits_the_search(self) -> Self:
        search = self.search
        if search.method != "mixture" and search.mixtures:
            raise InputError(
                "only `method: mixture` takes these. List them in `space`.", ("search", "mixtures")
            )
        if search.method == "mixture" and "confirm" not in search.model_fields_set:
            self.search = search.model_copy(update={"confirm": 7 if search.steps or search.gpu_hours else 1})
        return self

    @model_validator(mode="after")
    def _search_has_validation_scenes(self) -> Self:
        if self.train_on == "all" and (self.space or self.rows):
            raise InputError(
                "`all` leaves no validation scenes to compare configurations on. Remove it, or remove "
                "`space` and `rows`.",
                ("train_on",),
            )
        return self

    @model_validator(mode="after")
    def _detection_is_usable(self) -> Self:
        if self.detection and DETECTION in self.sources:
            raise InputError(
                "this name is reserved for the detector's scores. Rename it.", ("sources", DETECTION)
            )
        if self.objective.metric in DETECTION_METRICS and self.objective.across != "mean":
            raise InputError("a detection metric is not per source. Remove this.", ("objective", "across"))
        for name in (self.objective.metric, *self.metrics):
            if name in DETECTION_METRICS and not self.detection:
                raise InputError(
                    f"{name} needs annotated photos. Add a line like `detection: data/RTTS`.",
                    ("objective", "metric") if name == self.objective.metric else ("metrics",),
                )
        return self

    @property
    def training_sources(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.role == "train"]

    @property
    def objective_photos(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.role == "objective"]

    @property
    def validated_sources(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.role != "test"]

    @property
    def objective_sources(self) -> list[str]:
        """The sources that an image metric combines. Weights may name any that has validation images."""
        is_weighted = isinstance(self.objective.across, dict)
        return self.validated_sources if is_weighted else self.objective_photos or self.training_sources

    @property
    def method(self) -> str:
        only_lists = all(isinstance(dimension, list) for dimension in self.space.values())
        return self.search.method or ("grid" if only_lists else "tpe")

    @property
    def seeds(self) -> list[int]:
        seeds = self.search.seeds
        if isinstance(seeds, list):
            return list(dict.fromkeys(seeds))
        return [self.trial.seed + n for n in range(seeds)]

    @property
    def fresh_seeds(self) -> list[int]:
        """The finalists' seeds. They are far from the search's, so more `search.seeds` never reuse one."""
        unused = (seed for seed in itertools.count(self.trial.seed + 1000) if seed not in self.seeds)
        return list(itertools.islice(unused, self.search.confirm))

    @property
    def metric_names(self) -> list[str]:
        """The names of the image metrics, which exclude the detection metrics."""
        # With objective photos, the objective's own metric can score every source.
        has_photos = any(source.hazy_only for source in self.sources.values())
        for_photos = [PHOTO_METRIC] if has_photos and not self.objective_photos else []
        names = dict.fromkeys(["psnr", "ssim", self.objective.metric, *self.metrics, *for_photos])
        return [name for name in names if name not in DETECTION_METRICS]
