"""Runs a sweep through the real scheduler and an in-memory record, with no Ray, data or training."""

import random
from pathlib import Path

from lightning_modules.jobs.schema import Outcome, Update
from sweeps.config.model import Sweep
from sweeps.config.resolver import UNREAD, Resolver
from sweeps.config.space import Space
from sweeps.record import entries
from sweeps.record.record import CRASHED, Record
from sweeps.scheduling.failures import outcome_of_lost_worker
from sweeps.scheduling.scheduler import schedule
from sweeps.search import SEARCHES
from sweeps.search.budget import Budget
from tests.sweeps.simulated_runs import SimulatedRun

WORKER_DIES = "the worker dies"


class Simulator:
    """Every step takes a second, and a job's result arrives in a random order among the running jobs'.

    Args:
        sweep: The content of a sweep file. Its sources are never read, and default to a, b and c.
        result_of: Given a `Job`, returns its per-image scores, an `Outcome` of a failure, or `WORKER_DIES`.
        slots: How many jobs run at once.
        seed: Decides the order in which jobs end.
        header: Describes the scored images. By default each source has 12 scenes, and a test split.
    """

    def __init__(self, sweep, result_of, slots=1, seed=0, header=None):
        self.sweep = Sweep.model_validate({"name": "simulated", "sources": dict.fromkeys("abc", ""), **sweep})
        self.result_of, self.slots, self.random = result_of, slots, random.Random(seed)
        self.header = header or self._default_header()
        self.log, self.clock = [], 0.0
        self.steps = 0
        """Taken by all workers, counted apart from the record."""
        self.checkpoints = {}
        """The step that each job's checkpoint holds."""
        self.launch()

    def launch(self):
        """Start the command again. This kills the running jobs, and keeps only the log and checkpoints."""
        self.search, self.record, self.running = self.new_search(), self.replayed(), {}
        retried = [job for job, outcome in self.record.outcomes.items() if outcome.status in CRASHED]
        machine = {"versions": {}, "device": "cpu", "gpus_per_trial": 0}
        self.append(
            entries.Launched(time=self.clock, planned=self.search.planned, retried=retried, **machine)
        )

    def new_search(self):
        space = Space(self.sweep, Resolver(dict.fromkeys(self.sweep.training_sources, UNREAD), str))
        return SEARCHES[self.sweep.method](space, Budget.of(self.sweep.search))

    def replayed(self):
        record = Record(Path(), self.header)
        for entry in self.log:
            record.apply(entry)
        return record

    def run(self):
        """Work until no job runs or can start, and return the record."""
        while self.fill_slots():
            self.end_a_job()
        return self.record

    def fill_slots(self):
        """Start every job that the scheduler offers, and return whether any is running."""
        while True:
            decision = schedule(
                self.search, self.record, self.slots - len(self.running), self.running.values()
            )
            for entry in decision.entries:
                self.append(entry)
            if decision.start:
                self.start(*decision.start)
            elif not decision.entries:
                if decision.is_complete and not self.record.complete:
                    self.append(entries.Completed(time=self.clock))
                return bool(self.running)

    def start(self, trial, job):
        self.running[job.id] = job
        self.append(entries.Started(job=job.id, time=self.clock))

    def end_a_job(self):
        deadlines = {
            job.id: self.record.running[job.id] + job.allowed_seconds
            for job in self.running.values()
            if job.allowed_seconds is not None
        }
        job = self.running[self.random.choice(list(self.running))]
        ends_at = max(self.clock, self.record.running[job.id] + job.steps)
        if deadlines and min(deadlines.values()) < ends_at:
            job, ends_at = self.running[min(deadlines, key=deadlines.get)], min(deadlines.values())
        self.clock = ends_at
        outcome = self._work(self.running.pop(job.id))
        self.steps += outcome.taken
        self.append(entries.Ended(job=job.id, time=self.clock, outcome=outcome))

    def append(self, entry):
        self.log.append(entry)
        self.record.apply(entry)
        for job in entry.jobs if isinstance(entry, entries.Discarded) else ():
            self.checkpoints.pop(job, None)

    def _work(self, job):
        if job.parent and job.id not in self.checkpoints and job.parent not in self.checkpoints:
            return Outcome(status="paused", message="missing", lost_checkpoint=job.parent)
        first = self.checkpoints.get(job.id, job.first_step)
        limits = (job.last_step - first, job.allowed_steps, job.allowed_seconds)
        taken = int(min(limit for limit in limits if limit is not None))
        position = {"step": job.earlier_steps + first + taken, "taken": taken}
        result = self.result_of(job)
        if result is WORKER_DIES:
            return outcome_of_lost_worker(self.record, job.id, Update(**position), result, None, False)
        if isinstance(result, Outcome):
            return result.model_copy(update=position)
        self.checkpoints[job.id] = first + taken
        if first + taken < job.last_step:
            return Outcome(status="paused", **position)
        return Outcome(status="finished", scores=result, **position)

    def _default_header(self):
        header = SimulatedRun(Path("simulated"), self.sweep.training_sources).header
        for source in header.sources.values():
            source.splits["test"] = len(source.images)
        return header.model_copy(update={"objective": self.sweep.objective})
