"""What Slurm and Kubernetes have in common: a submitted command, and its state in the queue."""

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
    """It runs once, with RAY_ADDRESS set. If it exits with status 75, it is run again."""
    variables: Mapping[str, str]
    """Environment variables for the command and all of Ray's workers."""


class QueueState(BaseModel):
    job: str
    phase: Literal["queued", "running", "ended", "unknown"]
    detail: str
    """The state as Slurm or Kubernetes words it. Further lines say why pods are not starting."""
    succeeded: bool = False
    seconds_left: float | None = None
    """The time until the job reaches its time limit."""


def job_name(title: str, identity: str) -> str:
    """A DNS label within KubeRay's 47 characters, which is the same whenever `identity` is."""
    words = re.findall(r"[a-z0-9]+", title.lower()[:32])
    return "-".join(["hz", *words, hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]])


def call(
    *command: str,
    given: str = "",
    folder: os.PathLike[str] | None = None,
    into: IO[bytes] | None = None,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Run a client such as `sbatch` in `folder`, with `given` as its input, and return its output.

    With `into`, the output goes to that file. `variables` replace the client's whole environment.
    If the client fails, its message is raised unchanged.
    """
    try:
        done = subprocess.run(
            command,
            input=given,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=variables,
        )
    except FileNotFoundError:
        raise ClusterError(
            f"{command[0]} is not on the PATH. Run this on a machine that can submit to the cluster."
        ) from None
    if done.returncode:
        raise ClusterError(f"{command[0]} said:\n{done.stderr.strip()}")
    return done.stdout or ""
