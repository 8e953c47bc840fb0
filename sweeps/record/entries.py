"""What a run folder stores: one header, and a log of entries."""

import hashlib
import json
from typing import Annotated, Final, Literal

from pydantic import BaseModel, Field, PlainSerializer, TypeAdapter

from lightning_modules.jobs.schema import ImageScores, Options, Outcome, Update
from sweeps.config.configuration import RENAMED_FIELDS, Configuration
from sweeps.config.model import Objective, Role

FORMAT_VERSION: Final = 1
_WITHOUT_POINTS = PlainSerializer(lambda reported: reported.model_dump(exclude={"points"}))
"""Curve points are stored apart from the log: see `sweeps.record.curves`."""


class SourceRecord(BaseModel):
    location: str
    checksum: str
    role: Role
    paired: bool = True
    """False for hazy photos, which have scores only under the metrics that need no reference."""
    splits: dict[str, int]
    """The pairs in each part of the fixed split, whatever the fold."""
    masked: int
    """Training pairs of the fixed split that are left out because their photo is held out somewhere."""
    unscored: list[str] = []
    """Keys of validation pairs left out because their photo is in a test set."""
    images: list[str]
    """The scored hazy images, in the order of their scores."""
    scenes: list[str]
    """Each scored image's scene. Sources that share a clear image share its scene."""
    swapped: list[str] = []
    """Keys of the pairs that this fold moves between training and validation."""
    trained: int | None = None
    """The pairs that this fold trains on. Read it as `training_pairs`, since older runs lack it."""
    trained_scenes: int | None = None
    """The scenes that those pairs show. Older runs lack it."""

    @property
    def training_pairs(self) -> int:
        return self.splits["train"] - self.masked if self.trained is None else self.trained


class MetricRecord(BaseModel):
    convention: str
    higher_is_better: bool
    needs_reference: bool = True
    """It changes no score, so two records with one `convention` are comparable whatever this says."""


class DetectionRecord(BaseModel):
    detector: str
    weights: str
    confidence: float
    classes: dict[str, str]
    photos: dict[str, int]
    checksum: str
    """The checksum covers the photos, their boxes and their splits."""
    groups: list[list[str]]
    """The validation photos behind each stored value, by the start of their SHA-256."""

    @property
    def convention(self) -> str:
        return (
            f"{self.detector} ({self.weights}), mAP by pycocotools; "
            f"precision, recall and f1 at IoU 0.5 and confidence {self.confidence:g}"
        )


class Protocol(BaseModel):
    metrics: dict[str, MetricRecord]
    resize: int | None
    detection: DetectionRecord | None = None

    def convention(self, metric: str) -> str | None:
        return self.metrics[metric].convention if metric in self.metrics else None


class FoldSource(BaseModel):
    """One source's validation images in a fold, as `SourceRecord` lists them for fold 0."""

    images: list[str]
    scenes: list[str]
    swapped: list[str] = []
    trained: int | None = None
    trained_scenes: int | None = None


class Fold(BaseModel):
    """Another choice of validation scenes. A source that is absent keeps those of fold 0."""

    sources: dict[str, FoldSource]
    hazy: ImageScores


class Header(BaseModel):
    format: Literal[1] = FORMAT_VERSION
    id: str
    name: str
    sweep: Options
    """The sweep file with every default filled in."""
    objective: Objective
    sources: dict[str, SourceRecord]
    protocol: Protocol
    hazy: ImageScores
    """The scores of the hazy input itself."""
    code: dict[str, str] = {}
    """A fingerprint of each plugin that the sweep names."""

    folds: list[Fold] = []
    """Folds 1 and up. `sources` and `hazy` describe fold 0, on which the search's own trials are scored."""

    def on_fold(self, fold: int) -> "Header":
        """This header with that fold's validation images and hazy scores. The folds repeat in a cycle."""
        if not (index := fold % (1 + len(self.folds))):
            return self
        other = self.folds[index - 1]
        changed = {
            name: self.sources[name].model_copy(update=dict(each)) for name, each in other.sources.items()
        }
        return self.model_copy(update={"sources": self.sources | changed, "hazy": self.hazy | other.hazy})

    @property
    def held_out(self) -> str:
        """Identifies this fold's validation scenes in job ids. It is empty for the fixed split."""
        swaps = sorted(
            (each.checksum, name, each.swapped) for name, each in self.sources.items() if each.swapped
        )
        return hashlib.sha256(json.dumps(swaps).encode()).hexdigest()[:16] if swaps else ""

    @property
    def is_validated(self) -> bool:
        """False under `train_on: all`, which leaves no validation scenes, and so no objective and no rank."""
        return self.sweep.get("train_on") != "all"

    @property
    def has_test_split(self) -> bool:
        detection = self.protocol.detection
        pairs = (source.splits["test"] for source in self.sources.values() if source.role != "test")
        return any(pairs) or bool(detection and detection.photos["test"])


class Launched(BaseModel):
    entry: Literal["launched"] = "launched"
    time: float
    versions: dict[str, str]
    device: str
    gpus_per_trial: float
    cards: int | None = None
    """The GPUs that the trials spread over."""
    held_cards: int | None = None
    """All the GPUs that are charged for, including any that no slot can use. None means `cards`."""
    held_since: float | None = None
    """When those GPUs were allocated, if that was before `time`."""
    planned: int
    """How many configurations the search expects to train."""
    retried: list[str]
    """Jobs that crashed earlier and get another try."""

    def devices(self, jobs: int) -> float:
        """How many devices this many jobs keep busy. Jobs share a card only when every card holds one."""
        if self.cards and self.gpus_per_trial < 1:
            return min(self.cards, jobs)
        return jobs * (self.gpus_per_trial or 1)


class ConfigurationEntry(BaseModel):
    """A configuration, with the number and label that it has in this run."""

    entry: Literal["proposed"] = "proposed"
    number: int
    key: str
    label: str
    configuration: Configuration


Purpose = Literal["search", "confirm", "test"]
"""Why a trial runs: to compare configurations, to repeat a finalist on a fresh seed, or to score on test."""
TrialKey = tuple[int, int, Purpose]


class Trial(BaseModel):
    """A trial, which is one configuration on one seed, or the scoring of one on the test split."""

    model_config = RENAMED_FIELDS

    entry: Literal["queued"] = "queued"
    number: int
    seed: int
    purpose: Purpose = Field(default="search", validation_alias="role", serialization_alias="role")
    fold: int = 0
    """Which scenes it is validated on, and does not train on. All trials of one seed have one fold."""
    jobs: list[str]
    ends: list[int] = [0]
    """The trial's step at the end of each job."""
    rungs: list[int] = []

    @classmethod
    def of(
        cls,
        number: int,
        seed: int,
        purpose: Purpose,
        configuration: Configuration,
        fold: int = 0,
        held_out: str = "",
    ) -> "Trial":
        rungs, settings = configuration.rungs if purpose == "search" else [], configuration.settings
        jobs = (
            [settings.test_job(seed, held_out)]
            if purpose == "test"
            else settings.jobs(seed, None, rungs, held_out)
        )
        ends = [job.earlier_steps + job.last_step for job in jobs]
        return cls(
            number=number,
            seed=seed,
            purpose=purpose,
            fold=fold,
            jobs=[job.id for job in jobs],
            ends=ends,
            rungs=rungs,
        )

    @property
    def key(self) -> TrialKey:
        return self.number, self.seed, self.purpose


class Started(BaseModel):
    entry: Literal["started"] = "started"
    job: str
    time: float


class Validated(BaseModel):
    entry: Literal["validated"] = "validated"
    job: str
    update: Annotated[Update, _WITHOUT_POINTS]


class Ended(BaseModel):
    entry: Literal["ended"] = "ended"
    job: str
    time: float
    outcome: Annotated[Outcome, _WITHOUT_POINTS]
    stalled: bool = False
    """Whether the job was killed because it made no progress."""


class Alive(BaseModel):
    """The launch still holds its devices, and each running job has taken so many steps in this attempt."""

    entry: Literal["alive"] = "alive"
    time: float
    taken: dict[str, int]


class PruningDecision(BaseModel):
    """Whether a configuration goes on from a rung, or is pruned there."""

    entry: Literal["judged"] = "judged"
    number: int
    step: int
    score: float
    passed: bool


class Finalists(BaseModel):
    entry: Literal["finalists"] = "finalists"
    numbers: list[int]
    seeds: list[int]


class Discarded(BaseModel):
    """These jobs' checkpoints are deleted."""

    entry: Literal["discarded"] = "discarded"
    jobs: list[str]


class Lost(BaseModel):
    """This job's checkpoint was damaged or missing, so the job is trained again."""

    entry: Literal["lost"] = "lost"
    job: str


class Stopped(BaseModel):
    """The launch started no more jobs, because they would have failed too."""

    entry: Literal["stopped"] = "stopped"
    cause: str


class Completed(BaseModel):
    """The search had nothing more to propose, and no job was left."""

    entry: Literal["completed"] = "completed"
    time: float
    entries: int | None = None
    """How many entries came before this one. If the log has fewer, a damaged line was deleted."""


class MetricAdded(BaseModel):
    """A metric that the sweep did not ask for. It replaces any that was added under the same name."""

    entry: Literal["metric"] = "metric"
    name: str
    metric: MetricRecord


class Rescored(BaseModel):
    """The scores of a finished job's model under added metrics, on the images that the job scored."""

    entry: Literal["rescored"] = "rescored"
    job: str
    scores: ImageScores


class Cost(BaseModel):
    """What a model costs at inference, on one image of 256 x 256 pixels."""

    parameters: int
    macs: int
    latency: float | None = None
    """In seconds, on `device`."""
    device: str | None = None


class CostMeasured(BaseModel):
    entry: Literal["cost"] = "cost"
    numbers: list[int]
    """The configurations that have this model."""
    cost: Cost


Entry = (
    Launched
    | ConfigurationEntry
    | Trial
    | Started
    | Validated
    | Alive
    | Ended
    | PruningDecision
    | Finalists
    | Discarded
    | Lost
    | Stopped
    | Completed
    | MetricAdded
    | Rescored
    | CostMeasured
)
ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="entry")])
