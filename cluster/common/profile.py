"""The fields and value types that every kind of cluster profile shares."""

import re
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
)

from cluster.common.machine import Node

CPUS_PER_GPU = 4
MEMORY_PER_CPU = 4 * 2**30


def like(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not (re.fullmatch(pattern, text, re.ASCII) and text.isprintable()):
            raise ValueError(f"{text!r:.80} is not allowed. {remedy}.")
        return text

    return AfterValidator(check)


Line = Annotated[str, like(r".+", "Write one line of text")]
Duration = Annotated[
    str, like(r"(\d{1,3}-)?\d{1,4}:[0-5]\d:[0-5]\d", 'Write it like "12:00:00" or "2-00:00:00"')
]
Memory = Annotated[str, like(r"[1-9]\d{0,6}[MGT](i?B?)", "Write it like 64G")]
AbsolutePath = Annotated[str, like(r"/[^:]*[^:/][^:]*", "Give an absolute path other than /, with no colon")]
VariableName = Annotated[
    str, like(r"[A-Za-z_]\w*", "A variable's name has letters, digits and _, and starts with no digit")
]
VariableValue = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    like(r".*", "Write one line of text"),
]


def seconds(duration: str) -> int:
    """Convert Slurm's `[[days-]hours:]minutes:seconds` to seconds."""
    parts = map(int, reversed(re.split("[-:]", duration)))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class BaseProfile(Strict):
    nodes: Annotated[int, Field(gt=0, le=1000)]
    """The largest number of nodes to request."""
    gpus_per_node: Annotated[int, Field(ge=0, le=64)]
    """The largest number of GPUs to request on each node."""
    cpus_per_node: PositiveInt | None = None
    """By default 4 for each GPU, or 4 on a node without GPUs."""
    memory_per_node: Memory | None = None
    """In binary units. By default the site's default on Slurm, and 4G for each core on Kubernetes."""
    env: dict[VariableName, VariableValue] = {}
    """Environment variables for the driver and every worker. The values are taken as they are written."""

    @property
    def node(self) -> Node:
        cpus = self.cpus_per_node or CPUS_PER_GPU * max(1, self.gpus_per_node)
        size = re.match(r"(\d+)(.)", self.memory_per_node or "")
        memory = int(size[1]) * 1024 ** "BKMGT".index(size[2]) if size else cpus * MEMORY_PER_CPU
        return Node(cpus, self.gpus_per_node, memory)

    @property
    def all_nodes(self) -> list[Node]:
        return [self.node] * self.nodes
