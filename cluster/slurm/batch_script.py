"""Writing the script for sbatch. Only `setup` and the variables in `scratch` are left to the shell."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from cluster.common.submitted_job import BatchJob
from cluster.slurm.profile import SlurmProfile

LOG_NAME = "job.log"


def batch_script(profile: SlurmProfile, job: BatchJob, paths: Sequence[str] = ()) -> str:
    """The script that runs `job`. A container gets those of `paths` that exist when the job starts."""
    values = {name: shlex.quote(value) for name, value in job.variables.items()}
    if profile.scratch:
        values["HAZESWEEP_SCRATCH"] = _expanding(profile.scratch)
    supervisor = [
        *(sys.executable, "-P", "-m", "cluster.slurm.slurm_job"),
        *(f"--cpus={profile.node.cpus}", f"--gpus={profile.node.gpus}"),
        *(f"--warning={profile.warning}", f"--requeues={profile.requeues}"),
    ]
    if container := profile.container:
        paths = [*filter(None, [profile.storage]), *paths]
        container.require_mountable([str(Path.cwd()), *paths])
        supervisor += [f"--container={container.model_dump_json()}", *(f"--mount={path}" for path in paths)]
        supervisor += [f"--variable={name}" for name in values]
    scratch = ' --scratch="$HAZESWEEP_SCRATCH"' if profile.scratch else ""
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in _directives(profile, job.name)),
        "set -e",
        "export HAZESWEEP_JOB_START=$(date +%s)",
        f"cd {shlex.quote(str(Path.cwd()))}",
        *(f"module load {shlex.quote(module)}" for module in profile.modules),
        *profile.setup,
        *(f"export {name}={value}" for name, value in values.items()),
        f"exec {shlex.join(supervisor)}{scratch} \\\n  -- {shlex.join(job.command)}",
    ]
    return "\n".join(lines) + "\n"


def _directives(profile: SlurmProfile, name: str) -> list[str]:
    """They hold no paths, because they ignore a shell's quoting and expand `%`."""
    node = profile.node
    gpus = node.gpus and ":".join(filter(None, [profile.gpu_type, str(node.gpus)]))
    # sbatch keeps only the last --gres, so the GPUs and the profile's other resources share one.
    others = [each for each in profile.directives if re.match("--gres[= ]", each)]
    resources = [f"gpu:{gpus}"] if gpus and profile.gpu_option == "gres" else []
    resources += [each[len("--gres=") :].strip() for each in others]
    options = {
        "job-name": name,
        "nodes": profile.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": node.cpus,
        "gpus-per-node": profile.gpu_option == "gpus-per-node" and gpus,
        "gres": ",".join(resources),
        "mem": profile.memory_per_node and f"{node.memory // 2**20}M",
        "time": profile.time,
        "signal": f"B:USR1@{profile.warning}",
        "partition": profile.partition,
        "account": profile.account,
        "qos": profile.qos,
        "output": LOG_NAME,
        "open-mode": "append",
    }
    ours = [f"--{option}={value}" for option, value in options.items() if value]
    return [*ours, "--requeue", *(each for each in profile.directives if each not in others)]


def _expanding(path: str) -> str:
    """A shell word in which only `$NAME` and `${NAME}` are expanded. An unset variable ends the job."""
    word = ""
    for index, part in enumerate(re.split(r"\$(\$|[A-Za-z_]\w*|\{[A-Za-z_]\w*\})", path, flags=re.ASCII)):
        if index % 2 and part != "$":
            word += f'"${{{part.strip("{}")}:?is not set in this job. Correct scratch in the profile.}}"'
        elif part:
            word += shlex.quote(part)
    return word
