"""Writing, submitting, watching and cancelling a Slurm job. `slurm_job` is what runs inside it."""

import shlex
import sys
import time
from pathlib import Path

from cluster.common.profile import seconds
from cluster.common.submitted_job import BatchJob, QueueState, call
from cluster.slurm.profile import SlurmProfile

LOG_NAME = "job.log"
_RUNNING = ("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT")
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)


def batch_script(profile: SlurmProfile, job: BatchJob) -> str:
    """The script for sbatch. Its directives hold no paths, because they ignore quoting and expand `%`."""
    node = profile.node
    options = {
        "job-name": job.name,
        "nodes": profile.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": node.cpus,
        "gpus-per-node": node.gpus and ":".join(filter(None, [profile.gpu_type, str(node.gpus)])),
        "mem": profile.memory_per_node and f"{node.memory // 2**20}M",
        "time": profile.time,
        "signal": f"B:USR1@{profile.warning}",
        "partition": profile.partition,
        "account": profile.account,
        "qos": profile.qos,
        "output": LOG_NAME,
        "open-mode": "append",
    }
    directives = [f"--{name}={value}" for name, value in options.items() if value]
    supervisor = [
        *(sys.executable, "-P", "-m", "cluster.slurm.slurm_job"),
        *(f"--cpus={node.cpus}", f"--gpus={node.gpus}"),
        *(f"--warning={profile.warning}", f"--requeues={profile.requeues}"),
        *([f"--scratch={profile.scratch}"] if profile.scratch else []),
    ]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in [*directives, "--requeue", *profile.directives]),
        "set -e",
        f"cd {shlex.quote(str(Path.cwd()))}",
        *(f"module load {shlex.quote(module)}" for module in profile.modules),
        *profile.setup,
        *(f"export {name}={shlex.quote(value)}" for name, value in job.variables.items()),
        f"exec {shlex.join(supervisor)} \\\n  -- {shlex.join(job.command)}",
    ]
    return "\n".join(lines) + "\n"


def submit(script: str, folder: Path) -> str:
    """Submit the script and return the job's id. The job writes its log in `folder`."""
    log = str(folder.resolve() / LOG_NAME)
    # Slurm expands % in the whole path, unless that holds a backslash, which it then takes for an escape.
    log = log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")
    printed = call("sbatch", "--parsable", f"--output={log}", given=script, folder=folder)
    # A site's wrapper may print more first. With several clusters, sbatch prints "id;cluster".
    id_and_cluster = printed.split()[-1]
    return id_and_cluster.partition(";")[0]


def state(job: str, name: str) -> QueueState:
    # Ask by name, because Slurm reuses ids, and asking for an id that it has forgotten is an error.
    listed = call("squeue", "--noheader", "--states=all", f"--name={name}", "--format=%i|%T|%L|%N|%r")
    for line in listed.splitlines():
        found, word, left, nodes, reason = line.split("|", 4)
        if found == job:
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
    if state(job, name).phase == "running":
        call("scancel", "--quiet", "--batch", "--signal=USR2", job)
        _wait_while_running(job, name, timeout)
    call("scancel", "--quiet", job)
    _wait_while_running(job, name, timeout)


def _wait_while_running(job: str, name: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while state(job, name).phase == "running" and time.monotonic() < deadline:
        time.sleep(2)
