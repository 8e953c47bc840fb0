"""Between the agenda and the workers: which job may start, for how long, and what its news means."""

import logging
import math
import time
from collections import Counter
from dataclasses import dataclass

from cluster.tasks import Task
from data_shards.progress import Progress
from lightning_modules.settings import Job, Outcome, Update
from sweeps.analysis.objective import objective_value
from sweeps.execution.agenda import Agenda
from sweeps.execution.pausing import Pause
from sweeps.execution.plan import Plan
from sweeps.record.entries import Alive, Ended, Queued, Started, Validated
from sweeps.record.writer import RecordWriter

ALIVE_SECONDS = 30
SHOW_SECONDS = 0.5
MOST_RETRIES = 3
"""Of one job whose worker dies, in one launch."""
# Less than this share of the GPU-hours would go on starting a job and stopping it again.
SMALLEST_ALLOWANCE = 0.005

logger = logging.getLogger(__name__)


@dataclass
class _Running:
    job: Job
    title: str
    steps: int
    began: float
    update: Update


class JobQueue:
    def __init__(self, plan: Plan, writer: RecordWriter, progress: Progress) -> None:
        self.pause = Pause(plan.workplace.pause_marker)
        self._plan = plan
        self._writer = writer
        self._record = writer.record
        self._progress = progress
        self._agenda = Agenda(plan, writer)
        self._running: dict[str, _Running] = {}
        self._deaths: Counter[str] = Counter()
        self._noted = self._shown = -math.inf

    @property
    def has_work(self) -> bool:
        while not self._agenda.open and self._agenda.extend():
            pass
        return bool(self._agenda.open)

    def take(self) -> Task | None:
        self.pause.listen()
        if self.pause.requested:
            return None
        while (trial := self._ready_trial()) is None:
            # Trials that wait for a shared stage count too, or TPE would spend its budget before any result.
            learns = self._plan.file.sweep.method in ("tpe", "mixture")
            is_full = learns and len(self._agenda.open) >= self._plan.allocation.slots
            if is_full or not self._agenda.extend():
                return None
        job = self._within_budget(self._agenda.next_job(trial))
        if job is None:
            return None
        start = Update(step=job.earlier_steps + job.first_step)
        steps = 0 if trial.role == "test" else trial.ends[-1]
        self._running[job.id] = _Running(job, self._title(trial), steps, time.time(), start)
        self._writer.append(Started(job=job.id, time=self._running[job.id].began))
        self._shown = -math.inf
        self._show(job.id)
        return Task(job.id, job.model_dump_json())

    def hear(self, task: str, news: str) -> None:
        update = self._running[task].update = Update.model_validate_json(news)
        if update.means is not None:
            self._writer.append(Validated(job=task, update=update))
        if time.monotonic() - self._noted >= ALIVE_SECONDS:
            self.note_spending()
        self._show(task)

    def finish(self, task: str, result: str) -> None:
        self._end(task, Outcome.model_validate_json(result))

    def lose(self, task: str, reason: str) -> None:
        running = self._running[task]
        self._deaths[task] += not self.pause.requested
        is_retried = self._deaths[task] <= MOST_RETRIES
        if is_retried and not self.pause.requested:
            logger.warning("%s: its worker died. It goes on from its last checkpoint.", running.title)
        outcome = Outcome(
            status="paused" if is_retried else "failed",
            step=running.update.step,
            taken=running.update.taken,
            message=f"{reason}\nIts worker died {self._deaths[task]} time(s), perhaps for lack of memory.",
        )
        self._end(task, outcome)

    def note_spending(self) -> None:
        """So that work which a kill throws away still counts against the budget."""
        self._noted = time.monotonic()
        if self._running:
            taken = {job: running.update.taken for job, running in self._running.items()}
            self._writer.append(Alive(time=time.time(), taken=taken))

    def _ready_trial(self) -> Queued | None:
        waiting = (
            trial for trial in self._agenda.open.values() if self._record.trial_status(trial) == "waiting"
        )
        return next(waiting, None)

    def _within_budget(self, job: Job) -> Job | None:
        """The job with its share of what is left, at which it will pause. None if that is nothing."""
        budget, spent, running = self._plan.budget, self._record.spent, self._running.values()
        if budget.steps < math.inf:
            held = sum((each.job.allowed_steps or 0) - self._record.taken[each.job.id] for each in running)
            job.allowed_steps = min(job.steps, int(budget.steps) - spent.steps - held)
            if job.steps and job.allowed_steps <= 0:
                return None
        if budget.gpu_seconds < math.inf:
            devices, free = self._plan.allocation.gpus or 1, self._plan.allocation.slots - len(running)
            ends = (
                each.began + (each.job.allowed_seconds or 0) - self._record.running[each.job.id]
                for each in running
            )
            left = budget.gpu_seconds - spent.device_seconds - devices * sum(max(0, each) for each in ends)
            if left < SMALLEST_ALLOWANCE * budget.gpu_seconds:
                return None
            job.allowed_seconds = left / devices / max(1, free)
        return job

    def _title(self, trial: Queued) -> str:
        label = self._record.rows[trial.number].label
        if len(self._record.trials[trial.number]) > 1:
            label += f" seed {trial.seed}"
        return f"{label}, test split" if trial.role == "test" else label

    def _show(self, job: str) -> None:
        if time.monotonic() - self._shown >= SHOW_SECONDS:
            self._shown = time.monotonic()
            self._writer.show_steps({job: running.update.step for job, running in self._running.items()})
        running = self._running[job]
        self._progress("Trials", *self._count())
        self._progress(running.title, running.update.step, running.steps)

    def _count(self) -> tuple[int, int]:
        ended = len(self._agenda.ended)
        return ended, max(self._plan.search.planned * len(self._plan.seeds), ended + len(self._agenda.open))

    def _end(self, job: str, outcome: Outcome) -> None:
        self._writer.append(Ended(job=job, time=time.time(), outcome=outcome))
        running = self._running.pop(job)
        self._progress(running.title, running.steps, running.steps)
        for number in dict.fromkeys(trial.number for trial in self._record.users[job]):
            for trial in self._agenda.settle(number):
                self._announce(trial)
        self._progress("Trials", *self._count())

    def _announce(self, trial: Queued) -> None:
        record, status = self._record, self._record.trial_status(trial)
        outcome = record.outcomes.get(record.current_job(trial))
        place = "[{}/{}] ".format(*self._count()) + self._title(trial)
        if outcome is None or (trial.role == "test" and status == "finished"):
            return
        if outcome.status == "finished":
            score = f"{record.header.objective.metric} {objective_value(record.header, outcome.scores):.3f}"
            logger.info(
                "%s: %s%s", place, score, "" if status == "finished" else f", stopped at step {outcome.step}"
            )
        else:
            cause = outcome.message.splitlines()[-1]
            logger.warning("%s: %s by step %d: %s", place, status.replace("_", " "), outcome.step, cause)
