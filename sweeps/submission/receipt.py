"""The files in a run folder that name its cluster job and the driver process that is running it."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from cluster.common.submitted_job import QueueState
from cluster.kubernetes.kubernetes_client import Kubernetes
from cluster.kubernetes.profile import KubernetesProfile
from cluster.profiles import Profile
from cluster.slurm import slurm_client
from data_shards.common.files import replacing
from data_shards.errors import InputError
from sweeps.record.writer import DRIVER_NAME, LOCK_NAME

CLUSTER_FOLDER = ".cluster"
SUBMISSION_NAME = "submission.json"


class Receipt(BaseModel):
    format: Literal[1] = 1
    sweep: str
    name: str
    job: str
    uid: str | None = None
    """Tells this RayJob from a later one of the same name, which may be someone else's."""
    out: str
    """The run folder as the cluster sees it."""
    profile: Annotated[Profile, Field(discriminator="kind")]

    @property
    def kubernetes(self) -> Kubernetes | None:
        return Kubernetes(self.profile, self.uid) if isinstance(self.profile, KubernetesProfile) else None

    def state(self) -> QueueState:
        kubernetes = self.kubernetes
        return kubernetes.state(self.name) if kubernetes else slurm_client.state(self.job, self.name)

    def save(self, folder: Path) -> None:
        with replacing(folder / CLUSTER_FOLDER / SUBMISSION_NAME) as file:
            file.write(self.model_dump_json(indent=1).encode())


class Driver(BaseModel):
    format: Literal[1] = 1
    host: str
    process: int


def read_receipt(folder: Path) -> Receipt | None:
    return _read(Receipt, folder / CLUSTER_FOLDER / SUBMISSION_NAME)


@contextmanager
def driving(folder: Path) -> Iterator[None]:
    """Record, for the length of the block, that this process holds the run folder's lock."""
    with replacing(folder / DRIVER_NAME) as file:
        file.write(Driver(host=socket.gethostname(), process=os.getpid()).model_dump_json().encode())
    try:
        yield
    finally:
        (folder / DRIVER_NAME).unlink(missing_ok=True)


def live_driver(folder: Path) -> Driver | None:
    """The driver that is running this folder, if any. A killed driver leaves its file but not its lock."""
    if driver := _read(Driver, folder / DRIVER_NAME):
        try:
            FileLock(folder / LOCK_NAME).acquire(timeout=0.5).lock.release()
        except Timeout:
            return driver
    return None


def unlock_advice(folder: Path, driver: Driver) -> str:
    """A sentence to add to a refusal. On NFSv3, the lock of a machine that has died can stay for ever."""
    is_here = driver.host == socket.gethostname()
    return "" if is_here else f" If that machine is down, delete {folder / LOCK_NAME}."


def _read[Stored: BaseModel](kind: type[Stored], path: Path) -> Stored | None:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError:
        raise InputError(f"{path} is damaged, or is from a newer hazesweep. Delete it.") from None
