"""The results of `evaluate`."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from data_shards.common.files import replacing
from data_shards.errors import InputError
from lightning_modules.jobs.schema import Options
from sweeps.common.text import inert


class Evaluation(BaseModel):
    """Each metric is averaged over images, then over sources. Extra metrics are fields like `psnr`."""

    model_config = ConfigDict(extra="allow")

    psnr: float | None = None
    """None, like `ssim`, for hazy photos with no ground truth."""
    ssim: float | None = None
    split: str
    pairs: int
    sources: dict[str, dict[str, float]]
    hazy: dict[str, dict[str, float]] = {}
    """The means before dehazing, for each source of hazy photos."""
    protocol: str
    resize: int | None
    model: Options | None = None
    """None for a folder of outputs, as are the five fields below."""
    weights: Path | None = None
    device: str | None = None
    seconds_per_image: float | None = None
    parameters: int | None = None
    macs: int | None = None
    """Multiply-accumulates for one 256 x 256 image."""
    confusion: dict[str, dict[str, int]] | None = None
    """Counts by true class, then by predicted class."""
    accuracy: float | None = None
    notes: list[str] = []
    images: list[dict[str, str | float]]
    """Each image's `source`, `image` and scores."""


class Change(BaseModel):
    """The change in a score from dehazing, with a 95% interval if there are enough photos."""

    value: float
    low: float | None = None
    high: float | None = None


class DetectionEvaluation(BaseModel):
    """The first five fields are the scores after dehazing, and `hazy` holds those before it."""

    map50: float
    map50_95: float
    precision: float
    recall: float
    f1: float
    hazy: dict[str, float]
    change: dict[str, Change]
    classes: dict[str, dict[str, float]]
    """Each class's AP50, `hazy` and `dehazed`."""
    split: str
    photos: int
    objects: int
    detector: str
    protocol: str
    resize: int | None
    model: Options
    weights: Path | None
    pictures: Path | None
    notes: list[str]
    images: list[dict[str, str | int]]
    """Each photo's objects, and the boxes that were right and wrong, before and after."""


def write_csv(images: Sequence[Mapping[str, str | float]], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    columns = max(images, key=len)
    writer.writerow(columns)
    writer.writerows([inert(image.get(column, "")) for column in columns] for image in images)
    if path.exists():  # It may have appeared during the scoring.
        raise InputError(f"{path} already exists, and was left alone. Name another with --csv.")
    with replacing(path) as file:
        file.write(text.getvalue().encode())


def confusion_matrix(
    labels: Iterable[Mapping[str, str]], classes: Iterable[str]
) -> dict[str, dict[str, int]]:
    counts, names = Counter((label["true"], label["predicted"]) for label in labels), list(classes)
    return {true: {predicted: counts[true, predicted] for predicted in names} for true in names}
