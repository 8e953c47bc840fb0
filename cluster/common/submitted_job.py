"""What Slurm and Kubernetes have in common: a command handed to a scheduler, and news of it."""

import hashlib
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO, Literal, NamedTuple

from pydantic import BaseModel

from cluster.common.errors import ClusterError


class BatchJob(NamedTuple):
    name: str
    command: Sequence[str]
    """Run once, with RAY_ADDRESS set. Exit status 75 asks to be run again."""
    variables: Mapping[str, str]
    """For the command and all of Ray's workers."""


class QueueState(BaseModel):
    job: str
    phase: Literal["queued", "running", "ended", "unknown"]
    detail: str
    """In the scheduler's own words."""
    succeeded: bool = False
    seconds_left: float | None = None
    """Until the scheduler's time limit."""


def job_name(title: str, identity: str) -> str:
    """A DNS label within KubeRay's 47 characters, which is the same whenever `identity` is."""
    words = re.findall(r"[a-z0-9]+", title.lower()[:32])
    return "-".join(["hz", *words, hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]])


def call(
    *command: str, given: str = "", folder: os.PathLike[str] | None = None, into: IO[bytes] | None = None
) -> str:
    """The output of a scheduler's client, unless it goes `into` a file. A refusal is passed on unchanged."""
    try:
        done = subprocess.run(
            command,
            input=given,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=folder,
        )
    except FileNotFoundError:
        raise ClusterError(f"{command[0]} is not on the PATH. Run this where the cluster is used.") from None
    if done.returncode:
        raise ClusterError(f"{command[0]} said:\n{done.stderr.strip()}")
    return done.stdout or ""
