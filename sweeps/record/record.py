"""The state of a run, replayed from its log."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from pydantic import ValidationError

from data_shards.errors import InputError
from lightning_modules.settings import Outcome, Update
from sweeps.record import entries
from sweeps.record.entries import ENTRY, Entry, Header, Queued

HEADER_NAME = "run.json"
RESOLVED_NAME = "sweep.resolved.yaml"
LOG_NAME = "log.jsonl"
CHECKPOINTS_NAME = "checkpoints"
SAMPLES_NAME = "samples"
BATCHES_PICTURE = "batches.png"
BROKEN = ("diverged", "out_of_memory", "failed")
OPEN = ("running", "waiting", "held")
"""A trial is `held` at a rung until the row's other seeds get there."""
_GRAVEST_FIRST = (*BROKEN, "pruned", *OPEN, "finished")


@dataclass
class Spent:
    """By every attempt, those that were killed included."""

    steps: int = 0
    device_seconds: float = 0
    """Seconds times GPUs. A trial on the CPU counts as one device."""
    gpu_seconds: float = 0


class Record:
    def __init__(self, folder: Path, header: Header) -> None:
        self.folder = folder
        self.header = header
        self.launches: list[entries.Launched] = []
        self.rows: dict[int, entries.Proposed] = {}
        self.numbers: dict[str, int] = {}
        """Row numbers by their settings' key."""
        self.trials: defaultdict[int, dict[int, Queued]] = defaultdict(dict)
        """By row number, then by seed, as are `tests`."""
        self.tests: defaultdict[int, dict[int, Queued]] = defaultdict(dict)
        self.users: defaultdict[str, list[Queued]] = defaultdict(list)
        """The trials that share each job."""
        self.outcomes: dict[str, Outcome] = {}
        self.curves: defaultdict[str, dict[int, Update]] = defaultdict(dict)
        self.judged: defaultdict[int, dict[int, entries.Judged]] = defaultdict(dict)
        """By step, then by row number."""
        self.finalists = entries.Finalists(numbers=[], seeds=[])
        self.running: dict[str, float] = {}
        """The time up to which each running job has been paid for."""
        self.taken: Counter[str] = Counter()
        self.discarded: set[str] = set()
        """Jobs whose checkpoints have been deleted."""
        self.spent = Spent()
        self.complete = False
        self.searched_after_test = False
        """Whether trials were added once someone could have seen test scores."""
        self.test_is_open = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case entries.Launched():
                self.launches.append(entry)
                self.running.clear()
                self.complete = False
                for job in entry.retried:
                    del self.outcomes[job]
            case entries.Proposed():
                self.rows[entry.number] = entry
                self.numbers[entry.key] = entry.number
            case entries.Queued():
                self._queue(entry)
            case entries.Started():
                self.running[entry.job], self.taken[entry.job] = entry.time, 0
            case entries.Validated():
                self.curves[entry.job][entry.update.step] = entry.update
            case entries.Alive():
                for job, taken in entry.taken.items():
                    self._pay(job, entry.time, taken)
            case entries.Ended():
                self._pay(entry.job, entry.time, entry.outcome.taken)
                self.running.pop(entry.job, None)
                if entry.outcome.status != "paused":
                    self.outcomes[entry.job] = entry.outcome
            case entries.Judged():
                self.judged[entry.step][entry.number] = entry
            case entries.Finalists():
                self.finalists = entry
            case entries.Discarded():
                self.discarded.update(entry.jobs)
            case entries.Completed():
                self.complete = True

    def _queue(self, trial: Queued) -> None:
        (self.tests if trial.role == "test" else self.trials)[trial.number][trial.seed] = trial
        for job in trial.jobs:
            self.users[job].append(trial)
        self.test_is_open |= trial.role == "test"
        if trial.role == "search" and self.rows[trial.number].configuration.origin != "external":
            self.finalists = entries.Finalists(numbers=[], seeds=[])
            self.searched_after_test |= self.test_is_open

    def _pay(self, job: str, time: float, taken: int) -> None:
        if job in self.running and self.launches:
            seconds, gpus = time - self.running[job], self.launches[-1].gpus_per_trial
            self.spent.steps += taken - self.taken[job]
            self.spent.device_seconds += seconds * (gpus or 1)
            self.spent.gpu_seconds += seconds * gpus
            self.running[job], self.taken[job] = time, taken

    def current_job(self, trial: Queued) -> str:
        """The trial's first job that it has not got past, or else its last."""
        for job, end in zip(trial.jobs[:-1], trial.ends, strict=False):
            finished = job in self.outcomes and self.outcomes[job].status == "finished"
            if not finished or (end in trial.rungs and not self._passed(trial.number, end)):
                return job
        return trial.jobs[-1]

    def _passed(self, number: int, step: int) -> bool | None:
        return self.judged[step][number].passed if number in self.judged[step] else None

    def trial_status(self, trial: Queued) -> str:
        job = self.current_job(trial)
        if job not in self.outcomes:
            return "running" if job in self.running else "waiting"
        if self.outcomes[job].status == "finished" and job != trial.jobs[-1]:
            return (
                "held" if self._passed(trial.number, trial.ends[trial.jobs.index(job)]) is None else "pruned"
            )
        return self.outcomes[job].status

    def status(self, number: int) -> str:
        """A row has finished when all the search's seeds have. One that diverges on any seed has diverged."""
        statuses = ((trial.role, self.trial_status(trial)) for trial in self.trials[number].values())
        counted = (status for role, status in statuses if role == "search" or status == "diverged")
        return min(counted, key=_GRAVEST_FIRST.index, default="waiting")

    def crashed(self) -> list[str]:
        """The rows that might have won had they not crashed, which unlike diverging is no verdict on them."""
        return [
            row.label
            for number, row in self.rows.items()
            if self.status(number) in ("failed", "out_of_memory")
        ]

    def is_ranked(self, number: int) -> bool:
        """Pruned trials and branches never are."""
        return self.rows[number].configuration.origin != "branch" and self.status(number) == "finished"

    def results(self, number: int) -> dict[int, Outcome]:
        """The row's latest outcome on each of the search's seeds that has one."""
        jobs = {
            seed: self.current_job(trial)
            for seed, trial in self.trials[number].items()
            if trial.role == "search"
        }
        return {seed: self.outcomes[job] for seed, job in jobs.items() if job in self.outcomes}

    def ranked_results(self, number: int) -> dict[int, Outcome]:
        """Those and, for a finalist, the fresh seeds that all finalists have finished."""
        results = self.results(number)
        repeated = [
            each for each in self.finalists.numbers if self.rows[each].configuration.origin != "external"
        ]
        for seed in self.finalists.seeds if number in repeated else ():
            trials = [self.trials[each].get(seed) for each in repeated]
            if all(trial and self.trial_status(trial) == "finished" for trial in trials):
                results[seed] = self.outcomes[self.trials[number][seed].jobs[-1]]
        return results

    def test_results(self, number: int) -> dict[int, Outcome]:
        """The row's scores on the test split, by seed."""
        finished = (trial for trial in self.tests[number].values() if self.trial_status(trial) == "finished")
        return {trial.seed: self.outcomes[trial.jobs[-1]] for trial in finished}

    def checkpoint(self, trial: Queued) -> Path:
        return self.job_checkpoint(trial.jobs[-1])

    def job_checkpoint(self, job: str) -> Path:
        return self.folder / CHECKPOINTS_NAME / f"{job}.pt"

    def samples(self, trial: Queued) -> Path:
        return self.folder / SAMPLES_NAME / f"{trial.jobs[-1]}.jpg"


def is_free(folder: Path) -> bool:
    """Whether a new run may go there. `check` may have left its picture."""
    return not folder.is_file() and all(path.name == BATCHES_PICTURE for path in folder.glob("[!.]*"))


def read_record(run: str | os.PathLike[str]) -> Record:
    reader = RecordReader(run)
    deque(reader.catch_up(), maxlen=0)
    return reader.record


class RecordReader:
    """Follows a log that may still be growing."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        folder = Path(run)
        try:
            self.record = Record(folder, Header.model_validate_json((folder / HEADER_NAME).read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{folder} is not a run folder: it holds no {HEADER_NAME}. Try runs/<name>."
            ) from None
        except ValidationError:
            raise InputError(f"{folder / HEADER_NAME} is damaged, or is from a newer hazesweep.") from None
        self._bytes = self._lines = 0

    def catch_up(self) -> Iterator[Entry]:
        """Apply and yield each entry that is new."""
        path = self.record.folder / LOG_NAME
        if not path.exists():
            return
        with path.open("rb") as log:
            log.seek(self._bytes)
            # A line without its end was cut short by a kill, or is being written now.
            for line in takewhile(lambda line: line.endswith(b"\n"), log):
                self._bytes, self._lines = self._bytes + len(line), self._lines + 1
                if line.strip():
                    try:
                        entry = ENTRY.validate_json(line)
                    except ValidationError:
                        raise InputError(
                            f"{path}:{self._lines} is damaged. Restore the file, or delete that line."
                        ) from None
                    self.record.apply(entry)
                    yield entry
