from collections import Counter
from typing import Literal

from pydantic import BaseModel

from sweeps.analysis.objective import row_score, sign
from sweeps.commands import PathLike
from sweeps.record.record import OPEN, Record, read_record
from sweeps.record.writer import live_steps


class RunningTrial(BaseModel):
    trial: str
    seed: int
    step: int
    steps: int


class Status(BaseModel):
    name: str
    state: Literal["running", "interrupted", "finished"]
    planned: int
    trials: dict[str, int]
    """Configurations by status."""
    running: list[RunningTrial]
    best: str | None
    best_score: float | None
    seconds: float
    """Spent by the jobs that have ended, added up."""
    gpu_hours: float


def status(run: PathLike) -> Status:
    """Where a run stands. It may be asked while the run goes on."""
    record = read_record(run)
    steps = live_steps(record.folder)
    statuses = [record.status(number) for number in record.rows]
    if steps is None:
        statuses = ["waiting" if each == "running" else each for each in statuses]
    searched = record.launches[-1].planned if record.launches else 1
    is_open = not record.complete or any(each in OPEN for each in statuses)
    scores = {
        row.label: score
        for number, row in record.rows.items()
        if record.is_ranked(number) and (score := row_score(record, number)) is not None
    }
    best = max(scores, key=lambda label: sign(record.header) * scores[label], default=None)
    seconds = sum(outcome.seconds for outcome in record.outcomes.values())
    return Status(
        name=record.header.name,
        state="running" if steps is not None else "interrupted" if is_open else "finished",
        planned=max(searched, len(statuses)),
        trials=Counter(statuses),
        running=[trial for job, step in (steps or {}).items() for trial in _running(record, job, step)],
        best=best,
        best_score=None if best is None else scores[best],
        seconds=seconds,
        gpu_hours=record.spent.gpu_seconds / 3600,
    )


def _running(record: Record, job: str, step: int) -> list[RunningTrial]:
    trials = [trial for trial in record.users[job] if job in record.running and trial.role != "test"]
    return [
        RunningTrial(trial=record.rows[trial.number].label, seed=trial.seed, step=step, steps=trial.ends[-1])
        for trial in trials
    ]
