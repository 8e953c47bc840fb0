"""Deleting the checkpoints that nothing will read again."""

from itertools import accumulate

from sweeps.record.entries import Discarded, Trial
from sweeps.record.record import OPEN, Record
from sweeps.record.writer import RecordWriter


def discard_unneeded(writer: RecordWriter, number: int) -> None:
    """Of one row's jobs. The log hears first, so that it never promises a file that has gone."""
    record = writer.record
    jobs = dict.fromkeys(job for trial in record.trials[number].values() for job in trial.jobs)
    unneeded = [
        job
        for job in jobs
        if job in record.outcomes
        and not any(_needs(record, trial, job) for trial in record.trials_by_job[job])
        and record.job_checkpoint(job).exists()
    ]
    if unneeded:
        writer.append(Discarded(jobs=unneeded))
    for job in unneeded:
        record.job_checkpoint(job).unlink()


def _needs(record: Record, trial: Trial, job: str) -> bool:
    if record.outcomes[job].status != "finished":
        # A crash gets another try, from here.
        return record.outcomes[job].status != "diverged"
    configuration, index = record.configurations[trial.number].configuration, trial.jobs.index(job)
    if job == trial.jobs[-1]:
        return not configuration.is_branch
    stage_ends = accumulate(stage.steps for stage in configuration.settings.stages)
    if trial.ends[index] not in trial.rungs or trial.ends[index] in stage_ends:
        # A whole stage, or a trunk: what a continued sweep adds may start here.
        return True
    if (following := record.outcomes.get(trial.jobs[index + 1])) is not None:
        return following.status not in ("finished", "diverged")
    return record.trial_status(trial) in OPEN
