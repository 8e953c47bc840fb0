"""Submitting, watching and cancelling a Slurm job. `slurm_job` is what runs inside it.

A job's id is its number, followed by `@cluster` if sbatch named the cluster that it sent the job to.
"""

import os
import re
import time
from collections.abc import Collection
from pathlib import Path

from cluster.common.profile import seconds
from cluster.common.submitted_job import QueueState, call
from cluster.slurm.batch_script import LOG_NAME, batch_script

__all__ = ["LOG_NAME", "batch_script", "cancel", "run_client", "state", "submit"]

_RUNNING = ("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT")
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)
# Slurm's commands read options from these variables. They overrule a script's directives, filter jobs out
# of squeue and scancel, and pass an interactive allocation's size and CPU binding on to the new job.
_OPTION_PREFIXES = ("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "SCONTROL_")
# These only say how to reach the controller.
_CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_KEY", "SLURM_SACK_SOCKET")
# Sites tell their users to export these. Each applies unless the script has the directive.
_SITE_DEFAULTS = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_CLUSTERS": "clusters?",
    "SLURM_CLUSTERS": "clusters?",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_WCKEY": "wckey",
}


def submit(script: str, folder: Path) -> str:
    """Submit the script and return the job's id. The job writes its log in `folder`."""
    log = str(folder.resolve() / LOG_NAME)
    # Slurm expands % in the whole path, unless that holds a backslash, which it then takes for an escape.
    log = log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")
    variables = _variables(
        keep=[
            name
            for name, option in _SITE_DEFAULTS.items()
            if not re.search(f"^#SBATCH --{option}[= ]", script, re.MULTILINE)
        ]
    )
    if "SLURM_JOB_ID" in os.environ:
        variables.pop("TMPDIR", None)  # Many sites delete an allocation's folder when it ends.
    printed = call(
        "sbatch", "--parsable", f"--output={log}", given=script, folder=folder, variables=variables
    )
    # A site's wrapper may print more first. With several clusters, sbatch prints "number;cluster".
    return printed.split()[-1].replace(";", "@")


def state(job: str, name: str) -> QueueState:
    number, on_cluster = _number_and_options(job)
    # Ask by name, because Slurm reuses ids, and asking for an id that it has forgotten is an error.
    # --all includes hidden partitions.
    options = ["--noheader", "--all", "--states=all", f"--name={name}", "--format=%i|%T|%L|%N|%r"]
    for line in run_client("squeue", *on_cluster, *options).splitlines():
        if line.startswith(f"{number}|"):
            _, word, left, nodes, reason = line.split("|", 4)
            running = word in _RUNNING
            return QueueState(
                job=job,
                phase="running" if running else "ended" if word in _ENDED else "queued",
                detail=f"{word} on {nodes}" if running else word + f" ({reason})" * (reason != "None"),
                succeeded=word == "COMPLETED",
                seconds_left=seconds(left) if running and ":" in left else None,
            )
    return QueueState(job=job, phase="ended", detail="no longer in the queue")


def cancel(job: str, name: str, timeout: float) -> None:
    """Let the job save for up to `timeout` seconds, then end it."""
    number, on_cluster = _number_and_options(job)
    if state(job, name).phase == "running":
        run_client("scancel", *on_cluster, "--quiet", "--batch", "--signal=USR2", number)
        _wait_while_running(job, name, timeout)
    run_client("scancel", *on_cluster, "--quiet", number)
    _wait_while_running(job, name, timeout)


def run_client(*command: str) -> str:
    """Run one of Slurm's commands with no options but those given, and return its output."""
    return call(*command, variables=_variables())


def _variables(keep: Collection[str] = ()) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_OPTION_PREFIXES) or name in (*_CONNECTION, *keep)
    }


def _number_and_options(job: str) -> tuple[str, list[str]]:
    number, _, cluster = job.partition("@")
    return number, [f"--clusters={cluster}"] if cluster else []


def _wait_while_running(job: str, name: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while state(job, name).phase == "running" and time.monotonic() < deadline:
        time.sleep(2)
