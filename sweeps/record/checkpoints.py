"""Which checkpoints nothing will read again."""

from collections.abc import Iterable
from itertools import accumulate

from sweeps.record.entries import Trial
from sweeps.record.record import OPEN, Record


def unneeded_checkpoints(record: Record, numbers: Iterable[int]) -> list[str]:
    """The jobs of these configurations whose checkpoints can be deleted, and have not been yet."""
    trials = (trial for number in numbers for trial in record.trials[number].values())
    return [
        job
        for job in dict.fromkeys(job for trial in trials for job in trial.jobs)
        if job in record.outcomes
        and job not in record.discarded
        and not any(_needs(record, trial, job) for trial in record.trials_by_job[job])
    ]


def _needs(record: Record, trial: Trial, job: str) -> bool:
    if record.outcomes[job].status != "finished":
        # The next launch resumes a crashed job from this checkpoint.
        return record.outcomes[job].status != "diverged"
    configuration, index = record.configurations[trial.number].configuration, trial.jobs.index(job)
    if job == trial.jobs[-1]:
        return not configuration.is_branch
    stage_ends = accumulate(stage.steps for stage in configuration.settings.stages)
    if trial.ends[index] not in trial.rungs or trial.ends[index] in stage_ends:
        # This ends a stage or a trunk, from which trials that are added later may start.
        return True
    if (following := record.outcomes.get(trial.jobs[index + 1])) is not None:
        return following.status not in ("finished", "diverged")
    return record.trial_status(trial) in OPEN
