"""Cluster profiles, which give a cluster's kind, its size and its storage paths."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, field_validator

from cluster.common.machine import Node

CPUS_PER_GPU = 4
MEMORY_PER_CPU = 4 * 2**30
# The job depends on these options, so the profile's `directives` must not change them.
RESERVED_DIRECTIVES = (
    *("account", "array", "chdir", "cpus-per-gpu", "cpus-per-task", "error", "gpus", "gpus-per-node"),
    *("gpus-per-task", "job-name", "mem", "no-requeue", "nodes", "ntasks", "ntasks-per-node", "output"),
    *("partition", "qos", "signal", "time", "wait", "wrap"),
)


def _like(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not (re.fullmatch(pattern, text, re.ASCII) and text.isprintable()):
            raise ValueError(f"{text!r:.80} is not allowed. {remedy}.")
        return text

    return AfterValidator(check)


def _not_reserved(directive: str) -> str:
    option = re.split("[= ]", directive)[0].removeprefix("--")
    if option in RESERVED_DIRECTIVES or re.match(r"--gres[= ].*gpu", directive):
        raise ValueError(f"hazesweep sets --{option} from the profile's other fields. Remove it.")
    return directive


Line = Annotated[str, _like(r".+", "Write one line of text")]
Duration = Annotated[
    str, _like(r"(\d{1,3}-)?\d{1,4}:[0-5]\d:[0-5]\d", 'Write it like "12:00:00" or "2-00:00:00"')
]
Memory = Annotated[str, _like(r"[1-9]\d{0,6}[MGT](i?B?)", "Write it like 64G")]
SlurmName = Annotated[str, _like(r"[\w.,:@+/-]+", "Use letters, digits and . , : @ + / _ -")]
Directive = Annotated[
    str, _like(r"--\w.*", "Write one long option, like --constraint=a100"), AfterValidator(_not_reserved)
]
ObjectName = Annotated[
    str,
    _like(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", "Use up to 63 lower-case letters, digits, dots and dashes"),
]
AbsolutePath = Annotated[str, _like(r"/[^:]*[^:/][^:]*", "Give an absolute path other than /, with no colon")]


def seconds(duration: str) -> int:
    """Convert Slurm's `[[days-]hours:]minutes:seconds` to seconds."""
    parts = map(int, reversed(re.split("[-:]", duration)))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class _Profile(_Strict):
    nodes: Annotated[int, Field(gt=0, le=1000)]
    """The largest number of nodes to request."""
    gpus_per_node: Annotated[int, Field(ge=0, le=64)]
    """The largest number of GPUs to request on each node."""
    cpus_per_node: PositiveInt | None = None
    """By default 4 for each GPU, or 4 on a node without GPUs."""
    memory_per_node: Memory | None = None
    """In binary units. By default the site's default on Slurm, and 4G for each core on Kubernetes."""

    @property
    def node(self) -> Node:
        cpus = self.cpus_per_node or CPUS_PER_GPU * max(1, self.gpus_per_node)
        size = re.match(r"(\d+)(.)", self.memory_per_node or "")
        memory = int(size[1]) * 1024 ** "BKMGT".index(size[2]) if size else cpus * MEMORY_PER_CPU
        return Node(cpus, self.gpus_per_node, memory)

    @property
    def all_nodes(self) -> list[Node]:
        return [self.node] * self.nodes


class SlurmProfile(_Profile):
    kind: Literal["slurm"]
    time: Duration
    """The time limit of one allocation. Before the limit, the job saves checkpoints and requeues itself."""
    storage: Line | None = None
    """A folder that all nodes share, for shards, weights and runs. By default they go where local runs do."""
    scratch: AbsolutePath | None = None
    """A folder on each node's own disk, for decoded images and Ray's files. By default `TMPDIR`."""
    partition: SlurmName | None = None
    account: SlurmName | None = None
    qos: SlurmName | None = None
    gpu_type: SlurmName | None = None
    """As in `--gpus-per-node=a100:4`."""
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


class Toleration(_Strict):
    key: Line | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class KubernetesProfile(_Profile):
    kind: Literal["kubernetes"]
    image: Annotated[str, _like(r"\w[\w.:/@-]*", "Name an image, like example/hazesweep:0.1")]
    """An image built from hazesweep's Dockerfile."""
    volume_claim: ObjectName
    """A ReadWriteMany claim, for data, shards, weights and runs."""
    mount_path: AbsolutePath = "/mnt/hazesweep"
    """Where pods see the claim. Relative paths in the sweep file start here."""
    scratch: AbsolutePath = "/scratch"
    """Where each pod gets an empty folder on its node's disk, for decoded images and Ray's files."""
    time: Duration = "7-00:00:00"
    """The deadline of the whole job, after which its pods are removed."""
    context: Line | None = None
    """By default, this and the namespace are kubectl's current ones."""
    namespace: ObjectName | None = None
    retries: Annotated[int, Field(ge=0, le=1000)] = 3
    """How many times a job that lost a pod continues on new pods."""
    queue: ObjectName | None = None
    """A Kueue LocalQueue."""
    node_selector: dict[str, str] = {}
    """Selects the nodes of the worker pods."""
    tolerations: list[Toleration] = []
    wandb_secret: ObjectName | None = None
    """A Secret that holds the key `WANDB_API_KEY`."""
    service_account: ObjectName | None = None
    image_pull_secret: ObjectName | None = None

    @field_validator("time")
    @classmethod
    def _is_not_zero(cls, time: str) -> str:
        if not seconds(time):
            raise ValueError("the job would end as soon as it starts. Give a longer time.")
        return time


Profile = SlurmProfile | KubernetesProfile
PROFILES: dict[str, type[Profile]] = {"slurm": SlurmProfile, "kubernetes": KubernetesProfile}
