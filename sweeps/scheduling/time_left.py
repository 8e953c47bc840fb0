"""How long a running sweep still needs, from the speed that its record shows."""

from collections.abc import Mapping
from statistics import fmean

from sweeps.analysis.repeats import MAX_FINALISTS
from sweeps.record.record import OPEN, Record


def seconds_left(record: Record, live: Mapping[str, int]) -> float | None:
    """Assumes that no trial is pruned. `live` holds each running job's step. None until a speed is known."""
    trials = [trial for seeds in record.trials.values() for trial in seeds.values()]
    if not (live and trials and record.spent.steps):
        return None
    # Steps are counted by job, because trials may share jobs.
    waiting = {
        job: end - min(end, max(start, live.get(job, 0)))
        for trial in trials
        if record.trial_status(trial) in OPEN
        for job, start, end in zip(trial.jobs, [0, *trial.ends], trial.ends, strict=False)
        if job not in record.outcomes
    }
    launch, searched = record.launches[-1], sum(trial.purpose == "search" for trial in trials)
    unqueued = max(0, launch.planned - len(record.configurations)) * searched / len(record.configurations)
    if launch.planned > 1 and not record.finalists.numbers:
        unqueued += min(MAX_FINALISTS, launch.planned) * record.header.sweep["search"]["confirm"]
    steps = sum(waiting.values()) + unqueued * fmean(trial.ends[-1] for trial in trials)
    per_step = record.spent.job_seconds / record.spent.steps
    return float(steps * per_step / len(live))
