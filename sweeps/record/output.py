"""Reads what a trial printed, and puts the log's entries about its jobs between those lines."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from operator import attrgetter
from pathlib import Path

from pydantic import BaseModel

from data_shards.errors import InputError
from sweeps.common.paths import OUTPUT_NAME, PathLike
from sweeps.common.text import printable
from sweeps.record.entries import Ended, Started, Trial
from sweeps.record.output_files import read_lines, segments
from sweeps.record.record import RecordReader

MAX_LISTED = 8

Position = dict[str, int]
"""How far a reader has got: in each rank's output of each job, and in each job's entries."""


class LogLine(BaseModel):
    time: float
    """In seconds since the epoch."""
    seed: int
    job: str
    rank: int | None
    """None for a line of hazesweep's own, which says that the job started or how it ended."""
    text: str

    def __str__(self) -> str:
        origin = "--" if self.rank is None else f"[rank {self.rank}]" if self.rank else ""
        time = f"{datetime.fromtimestamp(self.time):%m-%d %H:%M:%S}"
        return " ".join(filter(None, [time, origin, printable(self.text.expandtabs())]))


class OutputReader:
    """Reads the output of a configuration's trials, which may still be running."""

    def __init__(self, run: PathLike, name: str, seed: int | None, position: Position) -> None:
        self._log = RecordReader(run)
        self.record, self.position = self._log.record, position
        self._name, self._seed = name, seed
        self._events: defaultdict[str, list[Started | Ended]] = defaultdict(list)

    def catch_up(self) -> None:
        for entry in self._log.catch_up():
            if isinstance(entry, Started | Ended):
                self._events[entry.job].append(entry)

    @property
    def number(self) -> int | None:
        """The configuration with this label or, failing that, the only one with this number or row name."""
        known = self.record.configurations
        if exact := [number for number, each in known.items() if each.label == self._name]:
            return exact[0]
        found = [n for n, each in known.items() if self._name in (f"t{n:03}", *each.configuration.rows)]
        return found[0] if len(found) == 1 else None

    @property
    def trials(self) -> list[Trial]:
        trials = self.record.all_trials(self.number) if self.number else []
        return [trial for trial in trials if self._seed in (None, trial.seed)]

    def why_no_trial(self) -> InputError:
        if self.number and (seeds := ", ".join(map(str, self.record.trials[self.number]))):
            return InputError(f"{self._name} has no trial on seed {self._seed}. Its seeds are {seeds}.")
        labels = [each.label for each in self.record.configurations.values()]
        listed = ", ".join(labels[:MAX_LISTED]) + ", ..." * (len(labels) > MAX_LISTED)
        return InputError(
            f"{self.record.folder} has no trial called {printable(self._name)}. "
            + (f"Give a label from its leaderboard: {listed}." if labels else "None has been proposed yet.")
        )

    def new_lines(self) -> list[LogLine]:
        """The lines after `position`, trial by trial. Each job's ranks are merged by time."""
        return [line for trial in self.trials for job in trial.jobs for line in self._of_job(trial, job)]

    def _of_job(self, trial: Trial, job: str) -> Iterator[LogLine]:
        ranks = segments(self.record.folder / OUTPUT_NAME / job)
        printed = (self._printed(trial, job, rank, files) for rank, files in ranks.items())
        return heapq.merge(self._notes(trial, job), *printed, key=attrgetter("time"))

    def _printed(self, trial: Trial, job: str, rank: int, files: dict[int, Path]) -> Iterator[LogLine]:
        key = f"{job} {rank}"
        for time, text, offset in read_lines(files, self.position.get(key, 0)):
            self.position[key] = offset
            yield LogLine(time=time, seed=trial.seed, job=job, rank=rank, text=text)

    def _notes(self, trial: Trial, job: str) -> Iterator[LogLine]:
        events, index = self._events[job], trial.jobs.index(job)
        task = f"steps {[0, *trial.ends][index]:,} to {trial.ends[index]:,}"
        task = "the test split" if trial.purpose == "test" else task
        for event in events[self.position.get(job, 0) :]:
            text = f"Started: seed {trial.seed}, {task}."
            if isinstance(event, Ended):
                outcome = event.outcome
                text = f"Ended: {outcome.status.replace('_', ' ')} at step {outcome.step:,}."
                if outcome.message and not self._is_printed(job, outcome.message):
                    text += f"\n{outcome.message}"
            for each in text.splitlines():
                yield LogLine(time=event.time, seed=trial.seed, job=job, rank=None, text=each)
        self.position[job] = len(events)

    def _is_printed(self, job: str, message: str) -> bool:
        """Whether the job's output already holds this message, as it does with a traceback."""
        ranks = segments(self.record.folder / OUTPUT_NAME / job).values()
        outputs = ("\n".join(text for _, text, _ in read_lines(files, 0)) for files in ranks)
        return any(message in output for output in outputs)
