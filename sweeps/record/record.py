"""The state of a run, replayed from its log."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from data_shards.errors import InputError
from lightning_modules.settings import Outcome, Update
from sweeps.record.entries import (
    ENTRY,
    Completed,
    Ended,
    Entry,
    Header,
    Launched,
    Proposed,
    Queued,
    Started,
    Validated,
)

HEADER_NAME = "run.json"
LOG_NAME = "log.jsonl"
CHECKPOINTS_NAME = "checkpoints"
OPEN = ("running", "waiting")


class Record:
    def __init__(self, folder: Path, header: Header) -> None:
        self.folder = folder
        self.header = header
        self.launches: list[Launched] = []
        self.rows: dict[int, Proposed] = {}
        self.trials: defaultdict[int, dict[int, Queued]] = defaultdict(dict)
        """By row number, then by seed."""
        self.users: defaultdict[str, list[Queued]] = defaultdict(list)
        """The trials that share each job."""
        self.numbers: dict[str, int] = {}
        """Row numbers by their settings' key."""
        self.outcomes: dict[str, Outcome] = {}
        self.curves: defaultdict[str, dict[int, Update]] = defaultdict(dict)
        self.running: dict[str, Started] = {}
        self.gpu_seconds = 0.0
        self.complete = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case Launched():
                self.launches.append(entry)
                self.running.clear()
                self.complete = False
                for job in entry.retried:
                    del self.outcomes[job]
            case Proposed():
                self.rows[entry.number] = entry
                self.numbers[entry.key] = entry.number
            case Queued():
                self.trials[entry.number][entry.seed] = entry
                for job in entry.jobs:
                    self.users[job].append(entry)
            case Started():
                self.running[entry.job] = entry
            case Validated():
                self.curves[entry.job][entry.update.step] = entry.update
            case Ended():
                self.running.pop(entry.job, None)
                self.outcomes[entry.job] = entry.outcome
                self.gpu_seconds += entry.outcome.seconds * self.launches[-1].gpus_per_trial
            case Completed():
                self.complete = True

    def current_job(self, trial: Queued) -> str:
        """The trial's first job that has not finished, or else its last."""
        for job in trial.jobs:
            if job not in self.outcomes or self.outcomes[job].status != "finished":
                return job
        return trial.jobs[-1]

    def trial_status(self, trial: Queued) -> str:
        job = self.current_job(trial)
        if job in self.outcomes:
            return self.outcomes[job].status
        return "running" if job in self.running else "waiting"

    def status(self, number: int) -> str:
        """A row has finished only when all its seeds have: one that diverges on any seed is not ranked."""
        return _gravest(self.trial_status(trial) for trial in self.trials[number].values())

    def results(self, number: int) -> dict[int, Outcome]:
        """The row's latest outcome on each seed that has one."""
        jobs = {seed: self.current_job(trial) for seed, trial in self.trials[number].items()}
        return {seed: self.outcomes[job] for seed, job in jobs.items() if job in self.outcomes}

    def checkpoint(self, trial: Queued) -> Path:
        return self.folder / CHECKPOINTS_NAME / f"{trial.jobs[-1]}.pt"


def _gravest(statuses: Iterable[str]) -> str:
    order = ["diverged", "out_of_memory", "failed", *OPEN, "finished"]
    return min(statuses, key=order.index, default="waiting")


def read_record(run: str | os.PathLike[str]) -> Record:
    folder = Path(run)
    try:
        record = Record(folder, Header.model_validate_json((folder / HEADER_NAME).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{folder} is not a run folder: it holds no {HEADER_NAME}. Try runs/<name>."
        ) from None
    except ValidationError:
        raise InputError(f"{folder / HEADER_NAME} is damaged, or is from a newer hazesweep.") from None
    if not (folder / LOG_NAME).exists():
        return record
    with (folder / LOG_NAME).open("rb") as log:
        for number, line in enumerate(log, 1):
            # A line without its end was cut short by a kill, or is being written now.
            if line.endswith(b"\n") and line.strip():
                try:
                    record.apply(ENTRY.validate_json(line))
                except ValidationError:
                    raise InputError(
                        f"{log.name}:{number} is damaged. Restore the file, or delete that line."
                    ) from None
    return record
