import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from cluster.common.errors import ClusterError
from cluster.slurm import slurm_client
from data_shards.errors import InputError
from sweeps.common.paths import PathLike
from sweeps.record.record import read_record
from sweeps.scheduling.pausing import GRACE_SECONDS
from sweeps.submission.receipt import Driver, Receipt, live_driver, read_receipt, unlock_advice

STOP_SECONDS = 2 * GRACE_SECONDS


class Cancelled(BaseModel):
    stopped: str | None
    """The job or process that was stopped. None if nothing was running."""


def cancel(run: PathLike) -> Cancelled:
    """Stop the sweep in the run folder `run`, after its trials have saved. It can be continued later."""
    folder = Path(run)
    receipt, driver = read_receipt(folder), live_driver(folder)
    if receipt and receipt.state().phase != "ended":
        _cancel_job(receipt)
        return Cancelled(stopped=f"job {receipt.job}")
    if driver:
        _stop_driver(folder, driver)
        return Cancelled(stopped=f"process {driver.process}")
    if not receipt:
        read_record(folder)  # Raises if this is not a run folder.
    return Cancelled(stopped=None)


def _cancel_job(receipt: Receipt) -> None:
    if kubernetes := receipt.kubernetes:
        # The job must be deleted even if its trials cannot be asked to save.
        with suppress(ClusterError):
            kubernetes.run_on_head(receipt.name, ["hazesweep", "cancel", receipt.out])
        kubernetes.remove(receipt.name)
    else:
        slurm_client.cancel(receipt.job, receipt.name, STOP_SECONDS)


def _stop_driver(folder: Path, driver: Driver) -> None:
    if driver.host != socket.gethostname():
        raise InputError(
            f"{folder} is being run on {driver.host}, as process {driver.process}. Cancel it there."
            + unlock_advice(folder, driver)
        )
    with suppress(ProcessLookupError):
        os.kill(driver.process, signal.SIGTERM)
    deadline = time.monotonic() + STOP_SECONDS
    while live_driver(folder) == driver:
        if time.monotonic() > deadline:
            raise InputError(
                f"process {driver.process} has not stopped. End it with `kill -9 {driver.process}`."
            )
