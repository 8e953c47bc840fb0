"""What this process may use of the machine."""

import os
from contextlib import suppress
from pathlib import Path


def usable_cpus() -> int:
    """Cores granted by Slurm's binding or a container's quota, which `os.cpu_count` ignores."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cpus = min(cpus, max(1, quota // period))
    return cpus
