from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from cluster.common.errors import ClusterError
from cluster.common.submitted_job import QueueState
from cluster.slurm.slurm_client import LOG_NAME
from lightning_modules.jobs.schema import Means, Options
from sweeps.analysis.contenders import line_up
from sweeps.common.paths import HEADER_NAME, PathLike
from sweeps.record.curves import trial_validations
from sweeps.record.live import LiveJob, read_live
from sweeps.record.record import OPEN, Record, read_record
from sweeps.record.writer import live_steps
from sweeps.scheduling.time_left import seconds_left
from sweeps.submission.receipt import CLUSTER_FOLDER, Receipt, read_receipt


class RunningTrial(BaseModel):
    trial: str
    seed: int
    step: int
    steps: int
    job: str = ""
    """Trials with the same job share their training so far."""
    params: Options = {}
    """The settings that the sweep varies."""
    loss: float | None = None
    """The mean training loss since the report before, which is about a second earlier."""
    steps_per_second: float | None = None
    """Over the last half minute or so, including any validation."""
    validated_step: int | None = None
    metrics: Means = {}
    """The scores at `validated_step`, by source and metric."""


class Status(BaseModel):
    name: str
    state: Literal["queued", "running", "interrupted", "finished", "failed", "unknown"]
    """`failed` if a fault stopped the sweep, or if it ended with trials that crashed."""
    failure: str | None = None
    """The fault, or the configurations with a trial that crashed."""
    planned: int = 0
    """The number of planned configurations, or 0 if there is no record yet or it cannot be reached."""
    trials: dict[str, int] = {}
    """The number of configurations with each status."""
    running: list[RunningTrial] = []
    best: str | None = None
    best_score: float | None = None
    seconds: float = 0
    """The total running time of the jobs that have ended."""
    gpu_hours: float = 0
    """The hours of GPUs that ran a trial. A GPU counts in full even if trials used only part of it."""
    held_gpu_hours: float = 0
    """The hours of all the allocated GPUs, from the start of each allocation. A site charges for these."""
    idle_gpu_hours: float = 0
    """The hours that were held and not used."""
    seconds_left: float | None = None
    """The estimated wall-clock time left, if no trial is pruned."""
    queue: QueueState | None = None
    """The state that Slurm or Kubernetes reports, if the run was submitted."""
    note: str | None = None


def status(run: PathLike) -> Status:
    """Report the progress of the sweep in the run folder `run`, which may still be running."""
    folder = Path(run)
    if not (receipt := read_receipt(folder)):
        return _recorded(folder)
    try:
        queue = receipt.state()
    except ClusterError as error:
        queue = QueueState(job=receipt.job, phase="unknown", detail=str(error))
    if (found := _from_head(receipt) if queue.phase == "running" else None) is None:
        has_record = (folder / HEADER_NAME).exists()
        found = _recorded(folder) if has_record else Status(name=receipt.sweep, state="interrupted")
        if receipt.kubernetes:
            found.note = "The record is on the cluster. Run `hazesweep pull` to update the copy here."
        else:
            found.note = f"Log: {folder / CLUSTER_FOLDER / LOG_NAME}"
    found.queue = queue
    if queue.phase in ("queued", "running") or (queue.phase == "unknown" and found.state == "interrupted"):
        found.state = queue.phase
    elif queue.succeeded and receipt.kubernetes:
        found.state = "finished"
    return found


def _from_head(receipt: Receipt) -> Status | None:
    # The head has no record to read during its first moments.
    with suppress(ClusterError):
        command = ["hazesweep", "status", "--format=json", receipt.out]
        if receipt.kubernetes and (answer := receipt.kubernetes.run_on_head(receipt.name, command)):
            return Status.model_validate_json(answer)
    return None


def _recorded(folder: Path) -> Status:
    record = read_record(folder)
    steps = live_steps(record.folder)
    statuses = [record.status(number) for number in record.configurations]
    if steps is None:
        statuses = ["waiting" if each == "running" else each for each in statuses]
    searched = record.launches[-1].planned if record.launches else 1
    is_open = not record.complete or any(each in OPEN for each in statuses)
    best = next(iter(line_up([record])[0]), None)
    seconds = sum(outcome.seconds for outcome in record.outcomes.values())
    failure, live = _failure(record), read_live(record.folder)
    has_failed = record.stop_cause or (failure and record.complete)
    ended: Literal["failed", "interrupted", "finished"] = (
        "failed" if has_failed else "interrupted" if is_open else "finished"
    )
    return Status(
        name=record.header.name,
        state="running" if steps is not None else ended,
        failure=failure,
        planned=max(searched, len(statuses)),
        trials=Counter(statuses),
        running=[
            trial
            for job, step in (steps or {}).items()
            for trial in _running(record, job, step, live.get(job, LiveJob()))
        ],
        best=best.label if best else None,
        best_score=best.score if best else None,
        seconds=seconds,
        gpu_hours=record.spent.gpu_seconds / 3600,
        held_gpu_hours=record.spent.held_gpu_seconds / 3600,
        idle_gpu_hours=record.spent.idle_gpu_seconds / 3600,
        seconds_left=seconds_left(record, steps or {}),
    )


def _failure(record: Record) -> str | None:
    if record.stop_cause:
        return f"The sweep stopped, because {record.stop_cause}"
    if crashed := record.crashed():
        return f"{len(crashed)} configuration(s), such as {crashed[0]}, had a trial that failed."
    return None


def _running(record: Record, job: str, step: int, live: LiveJob) -> Iterator[RunningTrial]:
    for trial in record.trials_by_job[job]:
        if job in record.running and trial.purpose != "test":
            entry, validations = record.configurations[trial.number], trial_validations(record, trial)
            latest = max(validations, default=None)
            yield RunningTrial(
                trial=entry.label,
                seed=trial.seed,
                step=step,
                steps=trial.ends[-1],
                job=job,
                params=entry.configuration.params,
                loss=live.loss,
                steps_per_second=live.steps_per_second,
                validated_step=latest,
                metrics={} if latest is None else validations[latest],
            )
