"""The cores, GPUs and memory that a machine offers."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory: int


def usable_cpus() -> int:
    """The number of cores granted by Slurm's binding or a container's quota, which `os.cpu_count` ignores."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cpus = min(cpus, max(1, quota // period))
    return cpus
