"""The fields of a Slurm profile."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from cluster.common.profile import BaseProfile, Duration, Line, like, seconds
from cluster.slurm.container import Container

# The job depends on these options, so the profile's `directives` must not change them.
RESERVED_DIRECTIVES = (
    *("account", "array", "chdir", "cpus-per-gpu", "cpus-per-task", "error", "gpus", "gpus-per-node"),
    *("gpus-per-task", "job-name", "mem", "no-requeue", "nodes", "ntasks", "ntasks-per-node", "output"),
    *("partition", "qos", "signal", "time", "wait", "wrap"),
)


def _not_reserved(directive: str) -> str:
    option = re.split("[= ]", directive)[0].removeprefix("--")
    if re.match(r"--gres[= ](.*[ ,:/\"'])?gpu\b", directive):
        raise ValueError(
            "hazesweep sets --gres for the GPUs if the profile has `gpu_option: gres`. Write that instead."
        )
    if option in RESERVED_DIRECTIVES:
        raise ValueError(f"hazesweep sets --{option} from the profile's other fields. Remove it.")
    return directive


SlurmName = Annotated[str, like(r"[\w.,:@+/-]+", "Use letters, digits and . , : @ + / _ -")]
Directive = Annotated[
    str, like(r"--\w.*", "Write one long option, like --constraint=a100"), AfterValidator(_not_reserved)
]
Scratch = Annotated[
    str,
    like(
        r"/[^:]*[^:/][^:]*|\$([A-Za-z_]|\{[A-Za-z_]\w*\})[^:]*",
        "Give an absolute path other than /, with no colon, such as /local/$SLURM_JOB_ID or $TMPDIR",
    ),
]


class SlurmProfile(BaseProfile):
    kind: Literal["slurm"]
    time: Duration
    """The time limit of one allocation. Before the limit, the job saves checkpoints and requeues itself."""
    storage: Line | None = None
    """A folder that all nodes share, for shards, weights and runs. By default they go where local runs do."""
    scratch: Scratch | None = None
    """A folder on each node's own disk, for decoded images and Ray's files. By default `TMPDIR`.

    `$NAME` and `${NAME}` stand for the job's variables, and `$$` for a dollar sign.
    """
    partition: SlurmName | None = None
    account: SlurmName | None = None
    qos: SlurmName | None = None
    gpu_type: SlurmName | None = None
    """As in `--gpus-per-node=a100:4`."""
    gpu_option: Literal["gpus-per-node", "gres"] = "gpus-per-node"
    """The option of sbatch that asks for the GPUs."""
    container: Container | None = None
    """Ray and the command run inside it."""
    modules: list[Line] = []
    """Environment modules, which are loaded in this order."""
    setup: list[str] = []
    """Shell lines, run as they are after the modules. If one fails, so does the job."""
    directives: list[Directive] = []
    """More options for sbatch."""
    warning_seconds: Annotated[int, Field(ge=10, le=65535)] | None = None
    """How long before the limit trials are told to save. By default 300, or a quarter of a shorter job."""
    requeues: Annotated[int, Field(ge=0)] = 20
    """How many times the job may requeue itself."""

    @field_validator("time")
    @classmethod
    def _is_long_enough(cls, time: str) -> str:
        if seconds(time) < 60:
            raise ValueError("Slurm counts time in whole minutes. Give at least one minute.")
        return time

    @field_validator("warning_seconds")
    @classmethod
    def _leaves_time_to_work(cls, warning: int | None, known: Any) -> int | None:
        if warning and "time" in known.data and warning >= seconds(known.data["time"]):
            raise ValueError(
                "the job would be told to stop as soon as it starts. Lower this, or raise `time`."
            )
        return warning

    @property
    def warning(self) -> int:
        return self.warning_seconds or min(300, seconds(self.time) // 4)
