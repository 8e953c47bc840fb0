"""The trials' training curves. They are kept out of the log, so that replaying it never parses them."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from data_shards.common.files import naming
from lightning_modules.jobs.schema import CurvePoint, Means, mean_scores
from sweeps.common.paths import CURVES_NAME
from sweeps.record.entries import Trial
from sweeps.record.record import Record


class StoredPoint(CurvePoint):
    time: float
    """When the driver received the point, in seconds since the epoch."""


def append_points(folder: Path, job: str, points: Sequence[CurvePoint]) -> None:
    """Add `points` to the curves of `job` in the run folder, whose lock the caller holds."""
    if not points:
        return
    path, now = _path(folder, job), time.time()
    stored = (StoredPoint(step=point.step, values=point.values, time=now) for point in points)
    path.parent.mkdir(exist_ok=True)
    with naming(path), path.open("a+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")  # A kill cut the last line short.
        file.write("".join(point.model_dump_json() + "\n" for point in stored).encode())


def trial_points(record: Record, trial: Trial) -> list[StoredPoint]:
    """The trial's training curves, in order and with each step once. Jobs that it shares are included."""
    return _merged(point for job in trial.jobs for point in _read(record.folder, job))


def job_points(record: Record, job: str) -> list[StoredPoint]:
    """The part of a trial's training curves that one job adds."""
    return _merged(_read(record.folder, job))


def trial_validations(record: Record, trial: Trial) -> dict[int, Means]:
    """The trial's mean scores by step, in order: those on the way, and those at the end of each job."""
    found: dict[int, Means] = {}
    for job in trial.jobs:
        found |= {step: update.means for step, update in record.curves[job].items() if update.means}
        if (outcome := record.outcomes.get(job)) and outcome.scores:
            found[outcome.step] = mean_scores([outcome.scores])
    return dict(sorted(found.items()))


def _merged(points: Iterable[StoredPoint]) -> list[StoredPoint]:
    """A resumed job repeats the steps since its checkpoint. The later values are those that count."""
    by_step: dict[int, StoredPoint] = {}
    for point in points:
        if earlier := by_step.get(point.step):
            point.values = earlier.values | point.values
        by_step[point.step] = point
    return [by_step[step] for step in sorted(by_step)]


def _read(folder: Path, job: str) -> Iterator[StoredPoint]:
    with suppress(FileNotFoundError):
        for line in _path(folder, job).read_bytes().splitlines():
            # The line was cut short by a kill, or is being written now.
            with suppress(ValidationError):
                yield StoredPoint.model_validate_json(line)


def _path(folder: Path, job: str) -> Path:
    return folder / CURVES_NAME / f"{job}.jsonl"
