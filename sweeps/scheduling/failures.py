"""Pure functions that decide whether a failed job is retried, and whether the whole sweep stops."""

import re
import shlex
from itertools import takewhile

from lightning_modules.jobs.schema import Outcome, Update
from sweeps.record.record import CRASHED, Record

FAILURES_IN_A_ROW = 3
MAX_LOSSES = 2
"""How often one job's checkpoint is trained again in one launch."""
MAX_RETRIES = 3
"""How often a job whose worker dies is resumed in one launch."""
MAX_RESTARTS = 2
"""How often a job that stalls is resumed in one launch."""


def outcome_of_lost_worker(
    record: Record, job: str, last: Update, reason: str, stall: str | None, is_ending: bool
) -> Outcome:
    """`paused` if the job should resume from its checkpoint, or `failed` if it has lost too many workers.

    `last` is the job's latest update, and `reason` is the pool's error. `stall` says why the driver killed
    the worker, if it did. A death while the sweep `is_ending` is not the job's fault.
    """
    if stall:
        is_retried, message = record.restarts[job] < MAX_RESTARTS, f"It {stall}, and was killed."
    else:
        deaths = record.deaths[job] + (not is_ending)
        is_retried, message = deaths <= MAX_RETRIES, reason
        if not is_traceback(reason):
            # Without indentation, `error_line` finds the death and not the last line of Ray's traceback.
            message = "\n".join(line.strip() for line in reason.splitlines())
            message += f"\nIts worker died {deaths} time(s), perhaps for lack of memory."
    return Outcome(
        status="paused" if is_retried else "failed", step=last.step, taken=last.taken, message=message
    )


def is_traceback(reason: str) -> bool:
    """Whether a pool lost its worker to an exception, such as an `ImportError`, and not to a death."""
    return reason.startswith("Traceback (most recent call last):")


def reason_to_stop(record: Record, job: str, outcome: Outcome) -> str | None:
    """The cause and its remedy, if no further job should start now that `job` has ended with `outcome`."""
    if outcome.is_environment_fault:
        return f"a trial met a fault of the machine or the storage: {outcome.message}"
    if (lost := outcome.lost_checkpoint) and record.losses[lost] > MAX_LOSSES:
        return (
            f"{record.job_checkpoint(lost)} was damaged or missing {record.losses[lost]} times, although it "
            "was written again each time. Check the disk, and that nothing else changes the run folder."
        )
    if len(labels := _same_failures(record, job)) >= FAILURES_IN_A_ROW:
        return (
            f"{len(labels)} trials in a row ({', '.join(labels)}) failed with the same error: "
            f"{error_line(outcome.message).rstrip('.')}. "
            f"`{shlex.join(['hazesweep', 'logs', str(record.folder), labels[0]])}` shows the traceback."
        )
    return None


def error_line(message: str) -> str:
    """The line that names the error: the first after a traceback's frames, or else the last."""
    lines = message.strip().splitlines() or [""]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    after = (line for line in lines[frames[-1] :] if line[:1].strip()) if frames else iter(())
    return next(after, lines[-1])


def _same_failures(record: Record, job: str) -> list[str]:
    """The labels of the configurations whose jobs started next to `job` and failed as it did.

    The order of starting is used because crashes end sooner than healthy jobs, and so end in a row anyway.
    Jobs that had crashed in an earlier launch are left out, or the sweep could never get past them.
    """
    retried = set(record.launches[-1].retried)
    if (error := _error_kind(record, job)) is None or job in retried:
        return []
    order = [each for each in record.started if each not in retried]
    place = order.index(job)
    before, after = (
        list(takewhile(lambda each: _error_kind(record, each) == error, side))
        for side in (reversed(order[:place]), order[place:])
    )
    numbers = {record.trials_by_job[each][0].number for each in before + after}
    return [record.configurations[number].label for number in sorted(numbers)]


def _error_kind(record: Record, job: str) -> str | None:
    """The job's error without the numbers and ids that differ between trials. None unless it crashed."""
    outcome = record.outcomes.get(job)
    if outcome is None or outcome.status not in CRASHED:
        return None
    return re.sub(r"[\w.]*\d[\w.]*", "#", error_line(outcome.message))
