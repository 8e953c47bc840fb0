"""Between the agenda and the workers: which job may start, for how long, and what its news means."""

import logging
import math
import time
from collections import Counter
from dataclasses import dataclass

from pydantic import TypeAdapter

from cluster.common.tasks import Task
from data_shards.common.progress import Progress
from lightning_modules.jobs.heartbeat import Heartbeat
from lightning_modules.jobs.schema import Job, Outcome, Update
from lightning_modules.weights.checkpoints import DamagedCheckpointError, require_checkpoint
from sweeps.analysis.objective import objective_value
from sweeps.planning.plan import Plan
from sweeps.record.entries import Alive, Ended, Started, Stopped, Trial, Validated
from sweeps.record.writer import RecordWriter
from sweeps.scheduling.agenda import Agenda
from sweeps.scheduling.failures import error_line, reason_to_stop
from sweeps.scheduling.pausing import GRACE_SECONDS, Pause
from sweeps.scheduling.spending import action_at_cap
from sweeps.scheduling.stalls import MAX_RESTARTS, Silence

ALIVE_SECONDS = 30
SHOW_SECONDS = 0.5
MAX_RETRIES = 3
"""Of one job whose worker dies, in one launch."""
# Less than this share of the GPU-hours would go on starting a job and stopping it again.
SMALLEST_ALLOWANCE = 0.005
# A longer gap between two looks at the jobs is the driver's own delay, in which their news only piled up.
LONGEST_LOOK_SECONDS = 5

_NEWS: TypeAdapter[Heartbeat | Update] = TypeAdapter(Heartbeat | Update)
logger = logging.getLogger(__name__)


@dataclass
class _Running:
    job: Job
    title: str
    steps: int
    began: float
    update: Update
    silence: Silence
    stall: str | None = None
    """Why it is being killed, if it is."""


class JobsAbandonedError(Exception):
    """Makes the pool end at once, without waiting for the jobs that are running."""


class JobQueue:
    def __init__(self, plan: Plan, writer: RecordWriter, progress: Progress) -> None:
        self.pause = Pause(plan.runtime.pause_marker)
        self._plan = plan
        self._writer = writer
        self._record = writer.record
        self._progress = progress
        self._agenda = Agenda(plan, writer)
        self._running: dict[str, _Running] = {}
        self._deaths: Counter[str] = Counter()
        self._earlier_stalls = self._record.stalls.copy()
        self._noted = self._shown = -math.inf
        self._looked = time.monotonic()
        self._halted: float | None = None
        """When the running jobs were told to pause, over a fault or at the cap on hours."""

    @property
    def has_work(self) -> bool:
        while not self._agenda.open and self._agenda.extend():
            pass
        return bool(self._agenda.open)

    def take(self) -> Task | None:
        self.pause.listen()
        if self._is_ending:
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
        job.tiles = self._record.tiles
        start = Update(step=job.earlier_steps + job.first_step)
        steps = 0 if trial.purpose == "test" else trial.ends[-1]
        silence = Silence(self._record.stalls[job.id])
        self._running[job.id] = _Running(job, self._title(trial), steps, time.time(), start, silence)
        self._writer.append(Started(job=job.id, time=self._running[job.id].began))
        self._shown = -math.inf
        self._show(job.id)
        return Task(job.id, job.model_dump_json())

    def on_update(self, task: str, news: str) -> None:
        update = _NEWS.validate_json(news)
        if isinstance(update, Heartbeat):
            self._running[task].silence.end(update)
            return
        self._running[task].update = update
        if update.means is not None:
            self._writer.append(Validated(job=task, update=update))
        if time.monotonic() - self._noted >= ALIVE_SECONDS:
            self.note_spending()
        self._show(task)

    def finish(self, task: str, result: str) -> None:
        self._end(task, Outcome.model_validate_json(result))

    def on_worker_lost(self, task: str, reason: str) -> None:
        running = self._running[task]
        if running.stall:
            is_retried = self._record.stalls[task] - self._earlier_stalls[task] < MAX_RESTARTS
            event, message = f"it {running.stall}", f"It {running.stall}, and was killed."
        else:
            self._deaths[task] += not self._is_ending
            is_retried, event = self._deaths[task] <= MAX_RETRIES, "its worker died"
            # Unindented, so that the error is the death and not the last line of Ray's traceback.
            message = "\n".join(line.strip() for line in reason.splitlines())
            message += f"\nIts worker died {self._deaths[task]} time(s), perhaps for lack of memory."
        if is_retried and not self._is_ending:
            logger.warning("%s: %s. It goes on from its last checkpoint.", running.title, event)
        outcome = Outcome(
            status="paused" if is_retried else "failed",
            step=running.update.step,
            taken=running.update.taken,
            message=message,
        )
        self._end(task, outcome)

    def overdue(self) -> list[str]:
        """The jobs to kill for making no progress. The pool calls this about once a second.

        Raises `JobsAbandonedError` at the cap on hours, or if the sweep is stopping and jobs have not paused.
        """
        now = time.monotonic()
        passed, self._looked = min(now - self._looked, LONGEST_LOOK_SECONDS), now
        if now - self._noted >= ALIVE_SECONDS:
            self.note_spending()
        asked = now - (self._halted or now)
        silent = min((running.silence.seconds for running in self._running.values()), default=0)
        action = action_at_cap(self._record, self._plan.budget, time.time(), waited=max(asked, silent))
        if action == "kill" or (self._record.stop_cause and asked >= GRACE_SECONDS):
            self._abandon()
        if action == "pause":
            self._halt()
        for running in self._running.values():
            self._watch(running, passed)
        return [job for job, running in self._running.items() if running.stall]

    def _watch(self, running: _Running, passed: float) -> None:
        silence = running.silence
        silence.seconds += passed
        if silence.seconds >= silence.limit / 2 and not silence.is_reported:
            silence.is_reported = True
            told = "%s: it has %s. It will be restarted at %.0f s."
            logger.warning(told, running.title, silence.description, silence.limit)
        running.stall = silence.description if silence.seconds >= silence.limit else None

    @property
    def _is_ending(self) -> bool:
        return self.pause.requested or self._halted is not None

    def _halt(self) -> None:
        self._halted = self._halted or time.monotonic()
        self.pause.tell_jobs()

    def _abandon(self) -> None:
        self._halt()
        for job, running in list(self._running.items()):
            logger.warning("%s: it did not pause in time, and was killed.", running.title)
            self._end(job, Outcome(status="paused", step=running.update.step, taken=running.update.taken))
        raise JobsAbandonedError

    def note_spending(self) -> None:
        """So that work which a kill throws away still counts against the budget."""
        self._noted = time.monotonic()
        if self._running:
            taken = {job: running.update.taken for job, running in self._running.items()}
            self._writer.append(Alive(time=time.time(), taken=taken))

    def _ready_trial(self) -> Trial | None:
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
            slots = self._plan.allocation.slots
            devices, free = self._record.launches[-1].devices(slots) / slots, slots - len(running)
            ends = (
                each.began + (each.job.allowed_seconds or 0) - self._record.paid_until for each in running
            )
            left = budget.gpu_seconds - spent.device_seconds - devices * sum(max(0, each) for each in ends)
            if left < SMALLEST_ALLOWANCE * budget.gpu_seconds:
                return None
            job.allowed_seconds = left / devices / max(1, free)
        return job

    def _title(self, trial: Trial) -> str:
        label = self._record.configurations[trial.number].label
        if len(self._record.trials[trial.number]) > 1:
            label += f" seed {trial.seed}"
        return f"{label}, test split" if trial.purpose == "test" else label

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
        is_stalled = self._running[job].stall is not None
        tiles = self._record.tiles
        self._writer.append(Ended(job=job, time=time.time(), outcome=outcome, stalled=is_stalled))
        running = self._running.pop(job)
        if self._record.tiles != tiles:
            told = "%s: images of %s do not fit in memory whole. Every trial now scores them in tiles."
            logger.warning(told, running.title, ", ".join(self._record.tiles))
            trials = (trial for row in self._record.trials.values() for trial in row.values())
            self._agenda.reopen(trial for trial in trials if trial.key in self._agenda.ended)
        # Several jobs may miss one parent's checkpoint, which only the first has to report.
        if (lost := outcome.lost_checkpoint) and (lost == job or lost in self._record.outcomes):
            self._train_again(lost, running.title)
        self._progress(running.title, running.steps, running.steps)
        for number in dict.fromkeys(trial.number for trial in self._record.trials_by_job[job]):
            for trial in self._agenda.settle(number):
                self._announce(trial)
        if not self._record.stop_cause and (cause := reason_to_stop(self._record, job, outcome)):
            self._halt()
            self._writer.append(Stopped(cause=cause))
        self._progress("Trials", *self._count())

    def _train_again(self, job: str, title: str) -> None:
        path = self._record.job_checkpoint(job)
        logger.warning(
            "%s: %s is damaged or missing. It is trained again from the last good state.", title, path
        )
        self._agenda.train_again(job)
        # A file that only one node could not see is kept, and its job then only repeats the scoring.
        try:
            require_checkpoint(path)
        except DamagedCheckpointError:
            path.unlink(missing_ok=True)

    def _announce(self, trial: Trial) -> None:
        record, status = self._record, self._record.trial_status(trial)
        outcome = record.outcomes.get(record.current_job(trial))
        place = "[{}/{}] ".format(*self._count()) + self._title(trial)
        if outcome is None or (trial.purpose == "test" and status == "finished"):
            return
        if outcome.status == "finished":
            score = f"{record.header.objective.metric} {objective_value(record.header, outcome.scores):.3f}"
            logger.info(
                "%s: %s%s", place, score, "" if status == "finished" else f", stopped at step {outcome.step}"
            )
        else:
            cause = error_line(outcome.message)
            logger.warning("%s: %s by step %d: %s", place, status.replace("_", " "), outcome.step, cause)
