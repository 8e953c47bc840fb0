"""Refuses a sweep before its first trial if torch cannot use the GPUs that it would run on."""

import functools
import os
from collections.abc import Sequence

import torch

from cluster.common.machine import Node
from data_shards.errors import InputError
from lightning_modules.hardware.gpu_check import gpu_problem
from sweeps.config.model import Resources


def check_local_gpus(resources: Resources, cluster: Sequence[Node] | None) -> None:
    """Raise `InputError` if trials would run on this machine and it has a GPU that torch cannot use.

    Only `gpus_per_trial: 0` or an empty CUDA_VISIBLE_DEVICES makes such a machine train on its CPU.
    """
    if cluster is None and resources.gpus_per_trial != 0 and (problem := gpu_problem()):
        raise InputError(problem)


def may_use_local_gpu(cluster: Sequence[Node] | None) -> bool:
    """False if the plan is for a cluster and this machine, such as a login node, has an unusable GPU."""
    return cluster is None or _has_no_gpu_problem()


def gpu_node_problem() -> str | None:
    """Why trials would fail on this node, for which Ray lists GPUs, or None if they would not."""
    if problem := gpu_problem():
        return problem
    # Ray can be set to hide the GPUs from a task that reserves none, as this one does.
    if not torch.cuda.device_count() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        return (
            "Ray lists GPUs on this node, but torch finds none. Check `nvidia-smi` there, and that the job "
            "or container is given the GPUs."
        )
    return None


@functools.cache
def _has_no_gpu_problem() -> bool:
    return gpu_problem() is None
