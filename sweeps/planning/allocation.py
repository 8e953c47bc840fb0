"""Divides the cores and GPUs of this machine, or of a cluster, among trials."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import psutil
import torch

from cluster.common.machine import Node, usable_cpus
from cluster.profiles import Profile
from data_shards.errors import InputError
from sweeps.config.model import Resources
from sweeps.planning.gpus import may_use_local_gpu

# Enough for a worker that has loaded torch and runs a network on a full-size validation image.
MEMORY_PER_CPU_TRIAL = 3 * 2**30


@dataclass(frozen=True)
class Allocation:
    device: str
    slots: int
    """The number of trials that run at once."""
    cpus: int
    """Cores per trial, over all its ranks. `gpus` is also per trial."""
    threads: int
    """Threads per rank. `loader_workers` is also per rank."""
    gpus: float
    loader_workers: int
    workers: int = 1
    """Ranks per trial."""


def check_resources(resources: Resources, cluster: Sequence[Node] | None = None) -> None:
    """Raise `InputError` if one trial does not fit on the `cluster`'s nodes or, by default, this machine."""
    nodes, place = _nodes(cluster), "this machine" if cluster is None else "the cluster"
    gpus, cores = sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)
    asked, field = resources.gpus_per_trial or 0, ("resources", "gpus_per_trial")
    if asked and not gpus:
        raise InputError(f"it asks for {asked:g}, and {place} has no GPU. Remove it to use the CPU.", field)
    if asked > gpus:
        raise InputError(f"it asks for {asked:g} GPUs, and {place} has {gpus}. Lower it.", field)
    if resources.gpus_per_trial is None and 0 < gpus < resources.workers:
        raise InputError(
            f"each rank needs a GPU, and {place} has {gpus}. Lower it, or set `gpus_per_trial: 0`.",
            ("resources", "workers_per_trial"),
        )
    if not _room(resources, nodes, 1):
        raise InputError(
            f"{resources.workers} ranks need a core each, and {place} has {cores}. Lower it.",
            ("resources", "workers_per_trial" if resources.workers_per_trial else "gpus_per_trial"),
        )
    if not _room(resources, nodes, _least_cores(resources)):
        raise InputError(
            f"this machine has {cores} cores. Lower it."
            if cluster is None
            else f"a trial does not fit on {len(nodes)} node(s) of {max(node.cpus for node in nodes)} cores. "
            "Lower it, or raise the profile's `cpus_per_node`.",
            ("resources", "cpus_per_trial"),
        )


def allocate(resources: Resources, trials: int, cluster: Sequence[Node] | None = None) -> Allocation:
    nodes, ranks = _nodes(cluster), resources.workers
    gpus, slots = _gpus(resources, nodes), _slots(resources, nodes, trials)
    fitting = (
        n for n in range(max(node.cpus for node in nodes), 0, -1) if _room(resources, nodes, n) >= slots
    )
    cpus = resources.cpus_per_trial or next(fitting) * ranks
    loaders = min(4, cpus // ranks - 1) if gpus else 0
    has_gpu_here = gpus and torch.cuda.device_count() and may_use_local_gpu(cluster)
    return Allocation(
        device="CPU" if not gpus else torch.cuda.get_device_name() if has_gpu_here else "GPU",
        slots=slots,
        cpus=cpus,
        # torch counts physical cores, and honours OMP_NUM_THREADS, but knows only of this machine.
        threads=cpus // ranks if cluster else min(cpus // ranks, torch.get_num_threads()),
        gpus=gpus,
        loader_workers=loaders if resources.loader_workers is None else resources.loader_workers,
        workers=ranks,
    )


def smallest_request(profile: Profile, resources: Resources, trials: int) -> Profile:
    """The fewest GPUs, and then nodes, that run as many trials at once as the whole profile would."""
    slots = _slots(resources, profile.all_nodes, trials)
    if not _gpus(resources, profile.all_nodes):
        profile = profile.model_copy(update={"cpus_per_node": profile.node.cpus, "gpus_per_node": 0})
    cards = range(min(1, profile.gpus_per_node), profile.gpus_per_node + 1)
    sizes = sorted(itertools.product(range(1, profile.nodes + 1), cards), key=lambda size: size[0] * size[1])
    candidates = (profile.model_copy(update={"nodes": nodes, "gpus_per_node": gpus}) for nodes, gpus in sizes)
    return next(each for each in candidates if _slots(resources, each.all_nodes, trials) >= slots)


def _nodes(cluster: Sequence[Node] | None) -> Sequence[Node]:
    if cluster is not None:
        return cluster
    return [Node(usable_cpus(), torch.cuda.device_count(), psutil.virtual_memory().total)]


def _gpus(resources: Resources, nodes: Sequence[Node]) -> float:
    if resources.gpus_per_trial is not None:
        return resources.gpus_per_trial
    return resources.workers if any(node.gpus for node in nodes) else 0


def _least_cores(resources: Resources) -> float:
    return (resources.cpus_per_trial or resources.workers) / resources.workers


def _room(resources: Resources, nodes: Sequence[Node], cores: float) -> int:
    """How many trials fit with `cores` for each rank. A trial may span nodes, and a rank may not."""
    share = _gpus(resources, nodes) / resources.workers
    ranks = (
        min(node.cpus / cores, node.gpus * int(1 / share + 1e-9) if share else node.cpus) for node in nodes
    )
    return sum(int(each + 1e-9) for each in ranks) // resources.workers


def _slots(resources: Resources, nodes: Sequence[Node], trials: int) -> int:
    wanted = resources.concurrent_trials or trials
    if not (resources.concurrent_trials or _gpus(resources, nodes)):
        wanted = sum(node.memory // MEMORY_PER_CPU_TRIAL for node in nodes) // resources.workers
    return min(_room(resources, nodes, _least_cores(resources)), max(1, min(wanted, trials)))
