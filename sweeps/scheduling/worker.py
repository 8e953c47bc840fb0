"""The function that a worker process calls for each job."""

import os
import traceback
from collections.abc import Callable

from cluster.common.tasks import Result
from data_shards.common.plugins.code import using
from data_shards.common.workers import serial_opencv
from lightning_modules.jobs.heartbeat import Heartbeat, Pulse
from lightning_modules.jobs.schema import Job, RuntimeConfig, Update
from sweeps.common.paths import OUTPUT_NAME
from sweeps.common.redaction import redacted, secret_values
from sweeps.record.record import CRASHED
from sweeps.scheduling.capture import capturing


def work(runtime: RuntimeConfig, payload: str, send: Callable[[str], None], echoes: bool = False) -> Result:
    """Run one job. What it prints goes to the run folder and, if it `echoes`, also to the terminal."""
    send(Heartbeat(activity="importing its libraries").model_dump_json())
    # Imported here because the driver of a Ray sweep only passes this function on.
    from lightning_modules.distributed import ranks
    from lightning_modules.training.job import run_job

    def report(update: Update) -> None:
        if ranks.rank() == 0:
            send(update.model_dump_json())

    pulse = Pulse(lambda heartbeat: send(heartbeat.model_dump_json()), ranks.rank())
    job = Job.model_validate_json(payload)
    folder = runtime.checkpoints.with_name(OUTPUT_NAME) / job.id
    with capturing(folder, ranks.rank(), echoes) as write, using(runtime.code), serial_opencv():
        outcome = run_job(
            job, runtime, report, pulse, lambda error: write("".join(traceback.format_exception(error)))
        )
    if outcome.message:
        outcome.message = redacted(outcome.message, secret_values(os.environ))
    # After an error on one rank, the others may be waiting for it.
    has_erred = outcome.status in CRASHED or outcome.is_environment_fault or outcome.lost_checkpoint
    return Result(outcome.model_dump_json(), worker_is_sound=not has_erred)
