"""What a worker does with a job."""

from collections.abc import Callable
from contextlib import nullcontext

from cluster.tasks import Result
from data_shards.own_code.code import using
from data_shards.workers import serial_opencv
from lightning_modules.settings import Job, Workplace
from sweeps.collector import collector_paused


def work(workplace: Workplace, job: str, send: Callable[[str], None]) -> Result:
    # Imported here because the driver of a Ray sweep only passes this function on.
    with collector_paused():
        from lightning_modules.training import run_job
        from sweeps.execution.gpus import hiding_unusable_driver

    visible_cards = nullcontext() if workplace.gpu_share else hiding_unusable_driver()
    with using(workplace.code), serial_opencv(), visible_cards:
        outcome = run_job(
            Job.model_validate_json(job), workplace, lambda update: send(update.model_dump_json())
        )
    return Result(
        outcome.model_dump_json(), worker_is_sound=outcome.status in ("finished", "paused", "diverged")
    )
