"""Runs a search through the real scheduler on a simulated clock, with made-up scores and no training."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lightning_modules.jobs.schema import ImageScores, Job, Outcome
from sweeps.config.model import Objective, Sweep
from sweeps.planning.cost import JobSeconds
from sweeps.record import entries
from sweeps.record.record import Record
from sweeps.scheduling.scheduler import schedule
from sweeps.search.base import Search

SCENES = 6


@dataclass
class _Running:
    job: Job
    activity: str
    seconds: float
    """The work of this attempt, and `left` what remains of it."""
    left: float
    steps: int
    deadline: float


class Rehearsal:
    """One undisturbed launch of `search`, whose `record` then says what it cost.

    No configuration is better than another, so about half are pruned at each rung, and the search asks for
    every repeat that it may. Jobs that share a card split its time.
    """

    def __init__(
        self, search: Search, launch: entries.Launched, slots: int, seconds: JobSeconds, has_test: bool
    ) -> None:
        self.search, self._launch, self._slots, self.seconds = search, launch, slots, seconds
        self.record = Record(Path(), _header(search.space.sweep, has_test))
        self.clock = launch.time
        self.idle_while: defaultdict[str, float] = defaultdict(float)
        """GPU-seconds, by what the running jobs were doing."""
        self.work: defaultdict[str, float] = defaultdict(float)
        """The seconds that each job would have taken with its devices to itself."""
        self._running: dict[str, _Running] = {}
        self._reached: Counter[str] = Counter()

    def run(self) -> "Rehearsal":
        self.record.apply(self._launch)
        while self._fill_slots():
            self._end_next_job()
        return self

    def _fill_slots(self) -> bool:
        while True:
            jobs = [each.job for each in self._running.values()]
            decision = schedule(self.search, self.record, self._slots - len(jobs), jobs)
            for entry in decision.entries:
                self.record.apply(entry)
            if decision.start:
                self._start(*decision.start)
            elif not decision.entries:
                return bool(jobs)

    def _start(self, trial: entries.Trial, job: Job) -> None:
        steps = min(job.steps - self._reached[job.id], job.allowed_steps or job.steps)
        seconds = self.seconds(job) * (steps / job.steps if job.steps else 1)
        deadline = self.clock + (job.allowed_seconds or math.inf)
        self._running[job.id] = _Running(job, self._activity(trial, job), seconds, seconds, steps, deadline)
        self.record.apply(entries.Started(job=job.id, time=self.clock))

    def _end_next_job(self) -> None:
        running = list(self._running.values())
        busy = self._launch.devices(len(running))
        pace = min(1, busy / len(running))
        ends = {each.job.id: min(each.deadline, self.clock + each.left / pace) for each in running}
        ended = self._running.pop(min(ends, key=ends.__getitem__))
        passed, self.clock = ends[ended.job.id] - self.clock, ends[ended.job.id]
        for each in running:
            each.left = max(0, each.left - passed * pace)
            self.work[each.job.id] += passed * pace
            self.idle_while[each.activity] += passed * (self.record.held_cards - busy) / len(running)
        job, is_cut_short = ended.job, self.clock >= ended.deadline and ended.left > 0
        taken = int(ended.steps * (1 - ended.left / ended.seconds)) if is_cut_short else ended.steps
        self._reached[job.id] += taken
        step = job.earlier_steps + job.first_step + self._reached[job.id]
        outcome = Outcome(status="paused", step=step, taken=taken)
        if self._reached[job.id] == job.steps:
            outcome.status, outcome.scores = "finished", _scores(self.search.space.sweep, job.id)
        self.record.apply(entries.Ended(job=job.id, time=self.clock, outcome=outcome))

    def _activity(self, trial: entries.Trial, job: Job) -> str:
        configuration = self.record.configurations[trial.number].configuration
        if trial.purpose != "search":
            return "finalists are repeated" if trial.purpose == "confirm" else "the test split is scored"
        if configuration.is_branch:
            return "branches train" if job.is_branch else "trunks train"
        if configuration.origin == "mixture":
            return "the answer trains"
        return "shared stages train" if len(self.record.trials_by_job[job.id]) > 1 else "trials train"


def _scores(sweep: Sweep, job: str) -> ImageScores:
    random = np.random.default_rng(int(job, 16))
    return {name: {"psnr": random.normal(20, 1, SCENES).tolist()} for name in sweep.training_sources}


def _header(sweep: Sweep, has_test: bool) -> entries.Header:
    def source(name: str) -> entries.SourceRecord:
        scenes = [f"{name} {index}" for index in range(SCENES)]
        splits = {"train": SCENES, "val": SCENES, "test": int(has_test)}
        return entries.SourceRecord(
            location="", checksum=name, role="train", splits=splits, masked=0, images=scenes, scenes=scenes
        )

    metric = entries.MetricRecord(convention="made up", higher_is_better=True)
    return entries.Header(
        id="rehearsal",
        name=sweep.name,
        sweep=sweep.model_dump(mode="json"),
        objective=Objective(metric="psnr", tolerance=1e-9),
        sources={name: source(name) for name in sweep.training_sources},
        protocol=entries.Protocol(metrics={"psnr": metric}, resize=None),
        hazy=_scores(sweep, "0"),
    )
