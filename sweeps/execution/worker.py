"""What a worker does with a job."""

from collections.abc import Callable

from cluster.tasks import Result
from data_shards.own_code.code import using
from lightning_modules.settings import Job, Workplace
from sweeps.collector import collector_paused


def work(workplace: Workplace, job: str, send: Callable[[str], None]) -> Result:
    # Imported here because the driver of a Ray sweep only passes this function on.
    with collector_paused():
        from lightning_modules.training import run_job

    with using(workplace.code):
        outcome = run_job(
            Job.model_validate_json(job), workplace, lambda update: send(update.model_dump_json())
        )
    return Result(
        outcome.model_dump_json(), worker_is_sound=outcome.status in ("finished", "paused", "diverged")
    )
