"""Between the search and the workers: which job may start, and what its end means for the record."""

import logging
import time

from cluster.tasks import Task
from data_shards.progress import Progress
from lightning_modules.settings import Job, Outcome, Update
from sweeps.analysis.objective import objective_value
from sweeps.config.configuration import Configuration
from sweeps.execution.plan import Plan
from sweeps.record.entries import Ended, Proposed, Queued, Started, Validated
from sweeps.record.record import OPEN
from sweeps.record.writer import RecordWriter

logger = logging.getLogger(__name__)


class JobQueue:
    def __init__(self, plan: Plan, writer: RecordWriter, progress: Progress) -> None:
        self._plan = plan
        self._writer = writer
        self._record = writer.record
        self._progress = progress
        self._open: dict[tuple[int, int], Queued] = {}
        self._running: dict[str, tuple[str, int]] = {}
        """Each job's title and steps."""
        self._steps: dict[str, int] = {}
        self._ended = 0
        if plan.search.adaptive:
            for number, row in self._record.rows.items():
                if row.configuration.origin == "search":
                    self._queue_trials(number)
        else:
            while self._ask_search():
                pass

    @property
    def has_work(self) -> bool:
        return bool(self._open) or self._ask_search()

    def take(self) -> Task | None:
        while (trial := self._ready_trial()) is None:
            # Trials that wait for a shared stage count too, or TPE would spend its budget before any result.
            if len(self._open) >= self._plan.allocation.slots or not self._ask_search():
                return None
        job = self._job(trial)
        title = self._title(trial) + (f" stage {trial.jobs.index(job.id) + 1}" if len(trial.jobs) > 1 else "")
        self._running[job.id] = (title, job.stage.steps if job.stage else 0)
        self._writer.append(Started(job=job.id, time=time.time()))
        self._show_step(job.id, 0)
        return Task(job.id, job.model_dump_json())

    def hear(self, task: str, news: str) -> None:
        update = Update.model_validate_json(news)
        if update.means is not None:
            self._writer.append(Validated(job=task, update=update))
        self._show_step(task, update.step)

    def finish(self, task: str, result: str) -> None:
        self._end(task, Outcome.model_validate_json(result))

    def lose(self, task: str, reason: str) -> None:
        message = f"{reason}\nIts worker process died, perhaps killed for lack of memory."
        self._end(task, Outcome(status="failed", step=self._steps[task], message=message))

    def _ask_search(self) -> bool:
        configuration = self._plan.search.propose(self._record)
        if configuration is None:
            return False
        key = configuration.settings.key
        number = self._record.numbers.get(key, len(self._record.rows) + 1)
        known = self._record.rows.get(number)
        # What `train` ran takes its place in the sweep if the search comes to the same settings.
        if known is None or (configuration.origin == "search" and known.configuration != configuration):
            self._writer.append(
                Proposed(
                    number=number,
                    key=key,
                    label=self._label(number, configuration),
                    configuration=configuration,
                )
            )
        self._queue_trials(number)
        return True

    def _label(self, number: int, configuration: Configuration) -> str:
        if configuration.origin == "train":
            return "train"
        names = " = ".join(configuration.rows)
        if names and not self._plan.space.sweep.space:
            return names
        return f"t{number:03} {names}".strip()

    def _queue_trials(self, number: int) -> None:
        settings = self._record.rows[number].configuration.settings
        for seed in self._plan.seeds:
            if seed not in self._record.trials[number]:
                self._writer.append(
                    Queued(number=number, seed=seed, jobs=[job.id for job in settings.jobs(seed)])
                )
            trial = self._record.trials[number][seed]
            if self._record.trial_status(trial) in OPEN:
                self._open[number, seed] = trial
            else:
                self._ended += 1

    def _ready_trial(self) -> Queued | None:
        return next(
            (trial for trial in self._open.values() if self._record.trial_status(trial) == "waiting"), None
        )

    def _job(self, trial: Queued) -> Job:
        configuration = self._record.rows[trial.number].configuration
        # Resolved afresh, since the file of starting weights may have moved.
        weights = configuration.weights and self._plan.space.configuration(configuration.point).weights
        return configuration.settings.jobs(trial.seed, weights)[
            trial.jobs.index(self._record.current_job(trial))
        ]

    def _title(self, trial: Queued) -> str:
        label = self._record.rows[trial.number].label
        return f"{label} seed {trial.seed}" if len(self._plan.seeds) > 1 else label

    def _show_step(self, job: str, step: int) -> None:
        self._steps[job] = step
        self._writer.show_steps(self._steps)
        title, steps = self._running[job]
        self._progress("Trials", self._ended, self._planned_trials)
        self._progress(title, step, steps)

    @property
    def _planned_trials(self) -> int:
        return max(self._plan.search.planned * len(self._plan.seeds), self._ended + len(self._open))

    def _end(self, job: str, outcome: Outcome) -> None:
        self._writer.append(Ended(job=job, time=time.time(), outcome=outcome))
        title, steps = self._running.pop(job)
        del self._steps[job]
        self._progress(title, steps, steps)
        for trial in self._record.users[job]:
            if (trial.number, trial.seed) in self._open and self._record.trial_status(trial) not in OPEN:
                del self._open[trial.number, trial.seed]
                self._ended += 1
                self._announce(trial, outcome)
        self._progress("Trials", self._ended, self._planned_trials)

    def _announce(self, trial: Queued, outcome: Outcome) -> None:
        header = self._record.header
        place = f"[{self._ended}/{self._planned_trials}] {self._title(trial)}"
        if outcome.status == "finished":
            score = objective_value(header, outcome.scores)
            logger.info("%s: %s %.3f after %.0f s", place, header.objective.metric, score, outcome.seconds)
        else:
            status = outcome.status.replace("_", " ")
            logger.warning(
                "%s: %s by step %d: %s", place, status, outcome.step, outcome.message.splitlines()[-1]
            )
