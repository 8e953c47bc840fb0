"""The scheduler's input and output: it writes the log, shows progress, and watches the running jobs."""

import logging
import math
import os
import time
from collections import deque
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from cluster.common.tasks import Task
from data_shards.common.progress import Progress
from lightning_modules.jobs.heartbeat import Heartbeat
from lightning_modules.jobs.schema import Job, Outcome, Update
from lightning_modules.weights.checkpoints import DamagedCheckpointError, require_checkpoint
from sweeps.analysis.objective import objective_value
from sweeps.common.redaction import redacted, secret_values
from sweeps.planning.plan import Plan
from sweeps.record.curves import append_points
from sweeps.record.entries import Alive, Discarded, Ended, Entry, Lost, Started, Stopped, Trial, Validated
from sweeps.record.live import LiveJob, publish_live
from sweeps.record.writer import RecordWriter
from sweeps.scheduling.failures import error_line, is_traceback, outcome_of_lost_worker
from sweeps.scheduling.holding import ALIVE_SECONDS
from sweeps.scheduling.pausing import GRACE_SECONDS, Pause
from sweeps.scheduling.scheduler import Decision, schedule
from sweeps.scheduling.spending import action_at_cap
from sweeps.scheduling.stalls import Silence

SHOW_SECONDS = 0.5
SPEED_UPDATES = 30
"""The speed is taken over this many of a job's updates, which come about once a second."""
MAX_CHECK_SECONDS = 5
"""A longer gap between two checks of the jobs is the driver's own delay, so it is not counted as a stall."""

_MESSAGE: TypeAdapter[Heartbeat | Update] = TypeAdapter(Heartbeat | Update)
logger = logging.getLogger(__name__)


@dataclass
class _Running:
    job: Job
    title: str
    steps: int
    update: Update
    silence: Silence
    stall: str | None = None
    """Why the job is being killed, if it is."""
    arrivals: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=SPEED_UPDATES))
    """The time and the step of its latest updates."""

    @property
    def live(self) -> LiveJob:
        (then, first), (now, last) = self.arrivals[0], self.arrivals[-1]
        # Updates that waited for the driver arrive together, and say nothing of the speed.
        speed = (last - first) / (now - then) if now - then >= SHOW_SECONDS else None
        return LiveJob(loss=self.update.loss, steps_per_second=speed)


class JobsAbandonedError(Exception):
    """Makes the pool end at once, without waiting for the running jobs."""


class JobQueue:
    """Hands a pool of workers the jobs that `schedule` chooses, and records what the workers report."""

    def __init__(self, plan: Plan, writer: RecordWriter, progress: Progress) -> None:
        self.pause = Pause(plan.runtime.pause_marker)
        self._search, self._slots = plan.search, plan.allocation.slots
        self._writer, self._record, self._progress = writer, writer.record, progress
        self._running: dict[str, _Running] = {}
        self._noted = self._shown = -math.inf
        self._checked = time.monotonic()
        self._halted: float | None = None
        """When the running jobs were told to pause, because of a fault or the cap on GPU-hours."""
        self._idle_at: int | None = None
        """The log's length when no job could start. Pools ask often, and the answer waits for a new entry."""
        for job in self._record.discarded.intersection(self._record.outcomes):  # A kill may have left these.
            self._record.job_checkpoint(job).unlink(missing_ok=True)

    @property
    def has_work(self) -> bool:
        return not self._decide(self._slots).is_complete

    def take(self) -> Task | None:
        self.pause.listen()
        if self._is_ending or self._idle_at == self._record.entries:
            return None
        if (start := self._decide(self._slots - len(self._running)).start) is None:
            self._idle_at = self._record.entries
            return None
        trial, job = start
        steps = 0 if trial.purpose == "test" else trial.ends[-1]
        update, silence = (
            Update(step=job.earlier_steps + job.first_step),
            Silence(self._record.stalls[job.id]),
        )
        self._running[job.id] = _Running(job, self._title(trial), steps, update, silence)
        self._writer.append(Started(job=job.id, time=time.time()))
        self._shown = -math.inf
        self._show(job.id)
        return Task(job.id, job.model_dump_json())

    def on_update(self, task: str, message: str) -> None:
        update = _MESSAGE.validate_json(message)
        if isinstance(update, Heartbeat):
            self._running[task].silence.end(update)
            return
        self._running[task].update = update = self._store_points(task, update)
        self._running[task].arrivals.append((time.monotonic(), update.step))
        if update.means is not None:
            self._writer.append(Validated(job=task, update=update))
        if time.monotonic() - self._noted >= ALIVE_SECONDS:
            self.note_spending()
        self._show(task)

    def finish(self, task: str, result: str) -> None:
        self._end(task, self._store_points(task, Outcome.model_validate_json(result)))

    def on_worker_lost(self, task: str, reason: str) -> None:
        running, reason = self._running[task], redacted(reason, secret_values(os.environ))
        outcome = outcome_of_lost_worker(
            self._record, task, running.update, reason, running.stall, self._is_ending
        )
        if outcome.status == "paused" and not self._is_ending:
            death = f"its worker raised {error_line(reason)}" if is_traceback(reason) else "its worker died"
            event = f"it {running.stall}" if running.stall else death.rstrip(".")
            logger.warning("%s: %s. It resumes from its last checkpoint.", running.title, event)
        self._end(task, outcome)

    def overdue(self) -> list[str]:
        """The jobs to kill for making no progress. The pool calls this about once a second.

        Raises `JobsAbandonedError` at the cap on hours, or if the sweep is stopping and jobs have not paused.
        """
        now = time.monotonic()
        passed, self._checked = min(now - self._checked, MAX_CHECK_SECONDS), now
        if now - self._noted >= ALIVE_SECONDS:
            self.note_spending()
        asked = now - (self._halted or now)
        silent = min((running.silence.seconds for running in self._running.values()), default=0)
        action = action_at_cap(self._record, self._search.budget, time.time(), waited=max(asked, silent))
        if action == "kill" or (self._record.stop_cause and asked >= GRACE_SECONDS):
            self._abandon()
        if action == "pause":
            self._halt()
        for running in self._running.values():
            self._watch(running, passed)
        return [job for job, running in self._running.items() if running.stall]

    def note_spending(self) -> None:
        """Record the running jobs' steps, so that work lost to a kill still counts against the budget.

        With no job running, the entry still shows for how long the GPUs were held.
        """
        self._noted = time.monotonic()
        if self._running or (self._record.held_cards and not self._record.complete):
            taken = {job: running.update.taken for job, running in self._running.items()}
            self._writer.append(Alive(time=time.time(), taken=taken))

    def close(self) -> None:
        publish_live(self._record.folder, {})
        self.note_spending()

    def _store_points[Reported: (Update, Outcome)](self, job: str, reported: Reported) -> Reported:
        """Move the curve points to the job's own file, and return the rest."""
        append_points(self._record.folder, job, reported.points)
        return reported.model_copy(update={"points": []})

    def _decide(self, free_slots: int) -> Decision:
        """Append the scheduler's entries until it has no more, and return its last decision."""
        running = [each.job for each in self._running.values()]
        while (decision := schedule(self._search, self._record, free_slots, running)).entries:
            for entry in decision.entries:
                self._carry_out(entry)
        return decision

    def _carry_out(self, entry: Entry) -> None:
        if isinstance(entry, Stopped):
            self._halt()  # First, because a full disk may refuse the entry.
        # Files are deleted last, so that the log never lists a checkpoint that has gone.
        self._writer.append(entry)
        if isinstance(entry, Discarded):
            for job in entry.jobs:
                self._record.job_checkpoint(job).unlink(missing_ok=True)
        if isinstance(entry, Lost):
            path = self._record.job_checkpoint(entry.job)
            # A file that only one node could not see is kept, and its job then only repeats the scoring.
            try:
                require_checkpoint(path)
            except DamagedCheckpointError:
                path.unlink(missing_ok=True)

    def _end(self, job: str, outcome: Outcome) -> None:
        record, running, tiles = self._record, self._running[job], self._record.tiles
        numbers = dict.fromkeys(trial.number for trial in record.trials_by_job[job])
        were_open = [
            t for number in numbers for t in record.all_trials(number) if t.key in record.open_trials
        ]
        self._writer.append(Ended(job=job, time=time.time(), outcome=outcome, stalled=bool(running.stall)))
        del self._running[job]
        if record.tiles != tiles:
            told = "%s: images of %s do not fit in memory whole. Every trial now scores them in tiles."
            logger.warning(told, running.title, ", ".join(record.tiles))
        if record.lost_checkpoint:
            told = "%s: %s is damaged or missing. Its job is trained again from the last good checkpoint."
            logger.warning(told, running.title, record.job_checkpoint(record.lost_checkpoint))
        self._progress(running.title, running.steps, running.steps)
        self._decide(free_slots=0)
        for trial in were_open:
            if trial.key not in record.open_trials:
                self._announce(trial)
        self._progress("Trials", *self._count())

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

    def _title(self, trial: Trial) -> str:
        label = self._record.configurations[trial.number].label
        if len(self._record.trials[trial.number]) > 1:
            label += f" seed {trial.seed}"
        return f"{label}, test split" if trial.purpose == "test" else label

    def _show(self, job: str) -> None:
        if time.monotonic() - self._shown >= SHOW_SECONDS:
            self._shown = time.monotonic()
            self._writer.show_steps({job: running.update.step for job, running in self._running.items()})
            live = {job: running.live for job, running in self._running.items() if running.arrivals}
            publish_live(self._record.folder, live)
        running = self._running[job]
        self._progress("Trials", *self._count())
        self._progress(running.title, running.update.step, running.steps)

    def _count(self) -> tuple[int, int]:
        """How many trials have ended, and how many there will be."""
        known, planned = self._record.trial_count, self._search.planned * len(self._search.seeds)
        return known - len(self._record.open_trials), max(planned, known)

    def _announce(self, trial: Trial) -> None:
        record, status = self._record, self._record.trial_status(trial)
        outcome = record.outcomes.get(record.current_job(trial))
        place = "[{}/{}] ".format(*self._count()) + self._title(trial)
        if outcome is None or (trial.purpose == "test" and status == "finished"):
            return
        if outcome.status == "finished" and not record.header.is_validated:
            logger.info("%s: finished", place)
        elif outcome.status == "finished":
            score = f"{record.header.objective.metric} {objective_value(record.header, outcome.scores):.3f}"
            logger.info(
                "%s: %s%s", place, score, "" if status == "finished" else f", stopped at step {outcome.step}"
            )
        else:
            cause = error_line(outcome.message)
            logger.warning("%s: %s by step %d: %s", place, status.replace("_", " "), outcome.step, cause)
