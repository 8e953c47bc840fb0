"""How this machine is shared out among trials."""

from dataclasses import dataclass

import psutil
import torch

from cluster.machine import usable_cpus
from data_shards.errors import InputError
from sweeps.config.model import Resources

# A worker with torch loaded, and a full-size validation image passing through a network.
MEMORY_PER_CPU_TRIAL = 3 * 2**30


@dataclass(frozen=True)
class Allocation:
    device: str
    slots: int
    """Trials at once."""
    cpus: int
    """Per trial, over all its ranks, as is `gpus`."""
    threads: int
    """Per rank, as is `loader_workers`."""
    gpus: float
    loader_workers: int
    workers: int = 1
    """Ranks per trial."""


def check_resources(resources: Resources) -> None:
    gpus, asked = torch.cuda.device_count(), resources.gpus_per_trial or 0
    field = ("resources", "gpus_per_trial")
    if asked and not gpus:
        raise InputError(
            f"it asks for {asked:g}, and this machine has no GPU. Remove it to use the CPU.", field
        )
    if asked > gpus:
        raise InputError(f"it asks for {asked:g} GPUs, and this machine has {gpus}. Lower it.", field)
    if resources.gpus_per_trial is None and 0 < gpus < resources.workers:
        raise InputError(
            f"each rank needs a GPU, and this machine has {gpus}. Lower it, or set `gpus_per_trial: 0`.",
            ("resources", "workers_per_trial"),
        )
    if resources.workers > usable_cpus():
        raise InputError(
            f"{resources.workers} ranks need a core each, and this machine has {usable_cpus()}. Lower it.",
            ("resources", "workers_per_trial" if resources.workers_per_trial else "gpus_per_trial"),
        )
    if (resources.cpus_per_trial or 0) > usable_cpus():
        raise InputError(
            f"this machine has {usable_cpus()} cores. Lower it.", ("resources", "cpus_per_trial")
        )


def allocate(resources: Resources, trials: int) -> Allocation:
    cards, cores, ranks = torch.cuda.device_count(), usable_cpus(), resources.workers
    gpus = min(ranks, cards) if resources.gpus_per_trial is None else resources.gpus_per_trial
    if gpus:
        room = cards * int(ranks / gpus + 1e-9) // ranks
    else:
        room = resources.concurrent_trials or psutil.virtual_memory().total // MEMORY_PER_CPU_TRIAL // ranks
    slots = max(
        1,
        min(
            room, trials, resources.concurrent_trials or trials, cores // (resources.cpus_per_trial or ranks)
        ),
    )
    cpus = resources.cpus_per_trial or cores // slots
    loaders = min(4, cpus // ranks - 1) if gpus else 0
    return Allocation(
        device=torch.cuda.get_device_name() if gpus else "CPU",
        slots=slots,
        cpus=cpus,
        # torch counts physical cores, and honours OMP_NUM_THREADS.
        threads=min(cpus // ranks, torch.get_num_threads()),
        gpus=gpus,
        loader_workers=loaders if resources.loader_workers is None else resources.loader_workers,
        workers=ranks,
    )
