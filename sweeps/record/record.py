"""The state of a run, replayed from its log."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from pydantic import ValidationError

from data_shards.errors import InputError
from lightning_modules.jobs.schema import Outcome, Tiles, Update
from sweeps.common.paths import BATCHES_PICTURE, CHECKPOINTS_NAME, HEADER_NAME, LOG_NAME
from sweeps.config.configuration import Configuration
from sweeps.record import entries
from sweeps.record.additions import Additions
from sweeps.record.entries import ENTRY, Entry, Header, Purpose, Trial, TrialKey

CRASHED = ("out_of_memory", "failed")
"""Unlike diverging, these say nothing about a configuration, so the next launch tries again."""
BROKEN = ("diverged", *CRASHED)
OPEN = ("running", "waiting", "held")
"""A trial is `held` at a rung until its configuration's other seeds get there."""
# A trial is `skipped` if it was queued, and the search then ended without needing it.
_GRAVEST_FIRST = (*BROKEN, "pruned", *OPEN, "skipped", "finished")


@dataclass
class Spent:
    """What the run has used, over all attempts, including those that were killed."""

    steps: int = 0
    device_seconds: float = 0
    """Seconds times the GPUs that held a trial. A trial on the CPU counts as one device."""
    gpu_seconds: float = 0
    held_gpu_seconds: float = 0
    """Seconds times all the allocated GPUs, from each allocation's start to its last sign of life."""
    job_seconds: float = 0

    @property
    def idle_gpu_seconds(self) -> float:
        return max(0, self.held_gpu_seconds - self.gpu_seconds)


class Record:
    """The state of a run. Only `apply` changes it, so replaying the log always gives the same state."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.folder = folder
        self.header = header
        self.entries = 0
        """How many entries have been applied."""
        self.launches: list[entries.Launched] = []
        self.configurations: dict[int, entries.ConfigurationEntry] = {}
        """By number, which counts from 1."""
        self.numbers: dict[str, int] = {}
        """The number of each configuration, by the key of its settings."""
        self.trials: defaultdict[int, dict[int, Trial]] = defaultdict(dict)
        """By configuration number and then by seed. `tests` holds the scorings on the test split alike."""
        self.tests: defaultdict[int, dict[int, Trial]] = defaultdict(dict)
        self.trials_by_job: defaultdict[str, list[Trial]] = defaultdict(list)
        self.folds: dict[int, int] = {}
        """The fold of each seed that has a trial."""
        self.trial_count = 0
        self.outcomes: dict[str, Outcome] = {}
        self.curves: defaultdict[str, dict[int, Update]] = defaultdict(dict)
        self.decisions: defaultdict[int, dict[int, entries.PruningDecision]] = defaultdict(dict)
        """By the rung's step and then by configuration number."""
        self.finalists = entries.Finalists(numbers=[], seeds=[])
        self.discarded: set[str] = set()
        """The jobs whose checkpoints have been deleted."""
        self.tiles: Tiles = {}
        """The smallest tiles that any trial needed for each source. All trials are scored in these."""
        self.additions = Additions()
        self.spent = Spent()
        self.paid_until = 0.0
        """The time up to which `spent` counts the running jobs."""
        self.held_until = 0.0
        """The time up to which `spent` counts the allocated GPUs."""
        self.taken: Counter[str] = Counter()
        """The steps that each job has taken in its latest attempt."""
        self.stalls: Counter[str] = Counter()
        """How often each job has been killed for making no progress, over all launches."""
        self.searched_after_test = False
        """Whether trials were added after someone could have seen test scores."""
        self.test_is_open = False
        self.losses: Counter[str] = Counter()
        """How often each job's checkpoint was lost in the latest launch. Earlier losses leave a zero."""
        self.recently_changed: dict[int, None] = {}
        """The configurations that have changed since a job last started."""
        self._open: dict[TrialKey, Trial] = {}
        self._unindexed: dict[int, None] = {}
        self._reset_launch()

    def _reset_launch(self) -> None:
        """Set the attributes that describe only the latest launch."""
        self.running: dict[str, float] = {}
        """The time at which each running job started."""
        self.started: dict[str, None] = {}
        """The jobs, in the order in which they first started."""
        self.last_ended: entries.Ended | None = None
        self.lost_checkpoint: str | None = None
        """A job whose checkpoint a worker has just found lost, until a `Lost` entry has it trained again."""
        self.restarts: Counter[str] = Counter()
        """How often each job has stalled. `deaths` counts how often its worker has died otherwise."""
        self.deaths: Counter[str] = Counter()
        self.stop_cause: str | None = None
        """Why the launch stopped early, if it did."""
        self.complete = False
        """Whether no job is left. Some may have crashed: see `crashed`."""

    def apply(self, entry: Entry) -> None:
        """Update the state. Any earlier entry may be absent, because users may delete a damaged line."""
        match entry:
            case entries.Launched():
                self._launch(entry)
            case entries.ConfigurationEntry():
                self.configurations[entry.number] = entry
                self.numbers[entry.key] = entry.number
            case entries.Trial() if entry.number in self.configurations:
                self._queue(entry)
            case entries.Started():
                self._pay(entry.time, {})
                self.running[entry.job], self.recently_changed = entry.time, {}
                self.started[entry.job], self.taken[entry.job] = None, 0
            case entries.Validated():
                self.curves[entry.job][entry.update.step] = entry.update
            case entries.Alive():
                self._pay(entry.time, entry.taken)
            case entries.Ended():
                self._end(entry)
            case entries.PruningDecision() if entry.number in self.configurations:
                self.decisions[entry.step][entry.number] = entry
                self._mark_changed([entry.number])
            case entries.Finalists() if all(number in self.configurations for number in entry.numbers):
                self.finalists = entry
            case entries.Discarded():
                self.discarded.update(entry.jobs)
                self._mark_jobs_changed(entry.jobs)
            case entries.Lost():
                self.losses[entry.job] += 1
                self.lost_checkpoint = None
                self._reopen(entry.job)
            case entries.Stopped():
                self.stop_cause = entry.cause
            case entries.Completed():
                self._hold(entry.time)
                self.complete = entry.entries in (None, self.entries)
            case entries.MetricAdded() | entries.Rescored() | entries.CostMeasured():
                self.additions.apply(entry)
        self.entries += 1

    def _end(self, ended: entries.Ended) -> None:
        job, outcome, lost = ended.job, ended.outcome, ended.outcome.lost_checkpoint
        if job in self.running:
            self._pay(ended.time, {job: outcome.taken})
            del self.running[job]
        self.last_ended = ended
        self._mark_jobs_changed([job])
        if ended.stalled:
            self.stalls[job] += 1
            self.restarts[job] += 1
        elif outcome.status == "paused" and outcome.message and not (lost or outcome.is_environment_fault):
            self.deaths[job] += 1
        # Several jobs may miss one parent's checkpoint, and only the first report counts.
        if lost == job or lost in self.outcomes:
            self.lost_checkpoint = lost
        if outcome.status != "paused":
            self.outcomes[job] = outcome
            # A job that ends again has new weights or new tiles.
            self.additions.scores.pop(job, None)
            self._keep_tiles_alike(job)

    def _reopen(self, job: str) -> None:
        self.outcomes.pop(job, None)
        self._mark_jobs_changed([job])

    def _mark_jobs_changed(self, jobs: Iterable[str]) -> None:
        self._mark_changed(trial.number for job in jobs for trial in self.trials_by_job[job])

    def _mark_changed(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.recently_changed[number] = self._unindexed[number] = None

    @property
    def open_trials(self) -> dict[TrialKey, Trial]:
        """The trials that have not ended, oldest first. Only changed configurations are looked at again."""
        for number in self._unindexed:
            # Once a configuration cannot be ranked, its other seeds are not worth starting.
            statuses = ("running",) if self.status(number) in BROKEN else OPEN
            for trial in self.all_trials(number):
                if self.trial_status(trial) in statuses:
                    self._open[trial.key] = trial
                else:
                    self._open.pop(trial.key, None)
        self._unindexed = {}
        return self._open

    def _keep_tiles_alike(self, ended: str) -> None:
        """Drop the final scores that were not computed in the run's tiles.

        Their trials then wait again, and their jobs repeat only the scoring, from their checkpoints.
        """
        if not self._can_be_rescored(ended):
            return
        before, needed = self.tiles, self.outcomes[ended].tiles
        self.tiles = before | {source: min(side, before.get(source, side)) for source, side in needed.items()}
        for job in [ended] if self.tiles == before else list(self.outcomes):
            if self._can_be_rescored(job) and self.outcomes[job].tiles != self.tiles:
                self._reopen(job)

    def _can_be_rescored(self, job: str) -> bool:
        """Whether it has the final validation scores of a trial of this run, and still has its checkpoint."""
        is_final = any(
            trial.purpose != "test"
            and trial.jobs[-1] == job
            and not self.configurations[trial.number].configuration.is_external
            for trial in self.trials_by_job[job]
        )
        return is_final and self.outcomes[job].status == "finished" and job not in self.discarded

    def _launch(self, launch: entries.Launched) -> None:
        self.launches.append(launch)
        # A command that is run again inside one allocation must not pay for the same time twice.
        self.held_until = min(launch.time, max(self.held_until, launch.held_since or launch.time))
        self._hold(launch.time)
        self._reset_launch()
        self.losses = Counter(dict.fromkeys(self.losses, 0))
        self._mark_changed(self.configurations)
        for job in launch.retried:
            self.outcomes.pop(job, None)
            # A result that arrives now can change an order that was fixed.
            is_searched = any(trial.purpose == "search" for trial in self.trials_by_job[job])
            self.searched_after_test |= self.test_is_open and is_searched

    def _queue(self, trial: Trial) -> None:
        (self.tests if trial.purpose == "test" else self.trials)[trial.number][trial.seed] = trial
        for job in trial.jobs:
            self.trials_by_job[job].append(trial)
        self._open[trial.key] = trial
        self.folds.setdefault(trial.seed, trial.fold)
        self.trial_count += 1
        self._mark_changed([trial.number])
        self.test_is_open |= trial.purpose == "test"
        if trial.purpose == "search" and not self.configurations[trial.number].configuration.is_external:
            self.finalists = entries.Finalists(numbers=[], seeds=[])
            self.searched_after_test |= self.test_is_open

    def _pay(self, time: float, taken: dict[str, int]) -> None:
        if self.running and self.launches:
            seconds, launch, devices = time - self.paid_until, self.launches[-1], self.busy_devices
            self.spent.job_seconds += seconds * len(self.running)
            self.spent.device_seconds += seconds * devices
            if launch.gpus_per_trial:
                self.spent.gpu_seconds += seconds * devices
        self._hold(time)
        self.paid_until = time
        for job in self.running.keys() & taken:
            self.spent.steps += taken[job] - self.taken[job]
            self.taken[job] = taken[job]

    def _hold(self, time: float) -> None:
        if self.launches and time > self.held_until:
            self.spent.held_gpu_seconds += (time - self.held_until) * self.held_cards
            self.held_until = time

    @property
    def held_cards(self) -> float:
        """The GPUs that the latest launch holds. Older runs recorded fewer of them, or none."""
        launch = self.launches[-1]
        return launch.held_cards or launch.cards or len(self.running) * launch.gpus_per_trial

    @property
    def busy_devices(self) -> float:
        return self.launches[-1].devices(len(self.running))

    def header_for(self, seed: int) -> Header:
        """The header with the validation images, scenes and hazy scores of this seed's trials."""
        return self.header.on_fold(self.folds.get(seed, 0))

    def new_trial(
        self, number: int, seed: int, purpose: Purpose, configuration: Configuration, fold: int = 0
    ) -> Trial:
        """A trial to append to the log. It runs on `fold`, unless its seed already has a fold."""
        fold = self.folds.get(seed, fold)
        return Trial.of(number, seed, purpose, configuration, fold, self.header.on_fold(fold).held_out)

    def fold_of(self, checkpoint: Path) -> int | None:
        """The fold that one of this run's checkpoints was trained on, or None if the log does not say."""
        return next((trial.fold for trial in self.trials_by_job.get(checkpoint.resolve().stem, ())), None)

    def free_numbers(self) -> Iterator[int]:
        """The numbers that no configuration has, lowest first. A deleted line may have left a gap."""
        return (number for number in count(1) if number not in self.configurations)

    def updated(self, key: str, proposed: Configuration) -> Configuration | None:
        """What to record for a proposed configuration with this key. None if it is nothing new."""
        if key not in self.numbers:
            return proposed
        known = self.configurations[self.numbers[key]].configuration
        return None if (merged := known.merged_with(proposed)) is known or merged == known else merged

    def find_trial(self, key: str, seed: int, purpose: Purpose) -> Trial | None:
        """The trial with this configuration key and seed, or its scoring on the test split."""
        return (self.tests if purpose == "test" else self.trials).get(self.numbers.get(key, 0), {}).get(seed)

    def all_trials(self, number: int) -> list[Trial]:
        """The configuration's trials, and then their scorings on the test split."""
        return [*self.trials[number].values(), *self.tests[number].values()]

    def current_job(self, trial: Trial) -> str:
        """The first job that the trial has not yet passed, or else its last job."""
        for job, end in zip(trial.jobs[:-1], trial.ends, strict=False):
            finished = job in self.outcomes and self.outcomes[job].status == "finished"
            # Losing a checkpoint sets back only the trials that still needed it.
            finished = finished or (job in self.losses and self.has_gone_past(trial, end))
            if not finished or (end in trial.rungs and not self._passed(trial.number, end)):
                return job
        return trial.jobs[-1]

    def has_gone_past(self, trial: Trial, step: int) -> bool:
        """Whether a job of the trial that ends after `step` is running or has ended.

        A rung that was passed counts only while its checkpoint is there to go on from.
        """
        return any(
            job in self.running
            or (job in self.outcomes and not (job in self.discarded and self._passed(trial.number, end)))
            for job, end in zip(trial.jobs, trial.ends, strict=True)
            if end > step
        )

    def _passed(self, number: int, step: int) -> bool | None:
        return self.decisions[step][number].passed if number in self.decisions[step] else None

    def trial_status(self, trial: Trial) -> str:
        job = self.current_job(trial)
        if job not in self.outcomes:
            return "running" if job in self.running else "skipped" if self.complete else "waiting"
        if self.outcomes[job].status == "finished" and job != trial.jobs[-1]:
            return (
                "held" if self._passed(trial.number, trial.ends[trial.jobs.index(job)]) is None else "pruned"
            )
        return self.outcomes[job].status

    def status(self, number: int) -> str:
        """The worst status among the configuration's search trials. Diverging on any seed counts too."""
        statuses = ((trial.purpose, self.trial_status(trial)) for trial in self.trials[number].values())
        counted = (status for role, status in statuses if role == "search" or status == "diverged")
        return min(counted, key=_GRAVEST_FIRST.index, default="waiting")

    def crashed(self) -> list[str]:
        """The labels of the configurations with a crashed trial, whatever the trial's purpose."""
        if not any(outcome.status in CRASHED for outcome in self.outcomes.values()):
            return []
        return [each.label for number, each in self.configurations.items() if self.crashes(number)]

    def crashes(self, number: int) -> list[Trial]:
        """The configuration's crashed trials, unless it diverged and so needs none of them."""
        found = [trial for trial in self.all_trials(number) if self.trial_status(trial) in CRASHED]
        return [] if found and self.status(number) == "diverged" else found

    def is_ranked(self, number: int) -> bool:
        """Whether the configuration gets a rank. Pruned configurations and branches never do."""
        return not self.configurations[number].configuration.is_branch and self.status(number) == "finished"

    def results(self, number: int) -> dict[int, Outcome]:
        """The configuration's latest outcome on each of the search's seeds that has one."""
        jobs = {
            seed: self.current_job(trial)
            for seed, trial in self.trials[number].items()
            if trial.purpose == "search"
        }
        return {seed: self.outcomes[job] for seed, job in jobs.items() if job in self.outcomes}

    def ranked_results(self, number: int) -> dict[int, Outcome]:
        """`results` and, for a finalist, the fresh seeds that all finalists have finished."""
        results = self.results(number)
        repeated = [
            each for each in self.finalists.numbers if not self.configurations[each].configuration.is_external
        ]
        for seed in self.finalists.seeds if number in repeated else ():
            trials = [self.trials[each].get(seed) for each in repeated]
            if all(trial and self.trial_status(trial) == "finished" for trial in trials):
                results[seed] = self.outcomes[self.trials[number][seed].jobs[-1]]
        return results

    def test_results(self, number: int) -> dict[int, Outcome]:
        """The configuration's scores on the test split, by seed."""
        finished = (trial for trial in self.tests[number].values() if self.trial_status(trial) == "finished")
        return {trial.seed: self.outcomes[trial.jobs[-1]] for trial in finished}

    def checkpoint(self, trial: Trial) -> Path:
        return self.job_checkpoint(trial.jobs[-1])

    def job_checkpoint(self, job: str) -> Path:
        return self.folder / CHECKPOINTS_NAME / f"{job}.pt"


def is_free(folder: Path) -> bool:
    """Whether a new run may use this folder. It may hold only the picture that `check` draws."""
    return not folder.is_file() and all(path.name == BATCHES_PICTURE for path in folder.glob("[!.]*"))


def read_record(run: str | os.PathLike[str]) -> Record:
    """Replay the log of the run folder `run`."""
    reader = RecordReader(run)
    deque(reader.catch_up(), maxlen=0)
    return reader.record


class RecordReader:
    """Reads a log that may still be growing."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        folder = Path(run)
        try:
            self.record = Record(folder, Header.model_validate_json((folder / HEADER_NAME).read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{folder} is not a run folder: it holds no {HEADER_NAME}. Try runs/<name>."
            ) from None
        except ValidationError:
            raise InputError(
                f"{folder / HEADER_NAME} is damaged, or is from a newer hazesweep. Restore the file from a "
                "copy, or upgrade hazesweep."
            ) from None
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
                            f"{path}:{self._lines} is damaged. Restore the file, or delete that line and "
                            "run the sweep again, which repeats only what the line recorded."
                        ) from None
                    self.record.apply(entry)
                    yield entry
