"""Choosing a device, reserving it for one job, and moving data to it without waiting."""

import functools
import gc
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import torch
from torch import Tensor

from lightning_modules.hardware.gpu_check import gpu_problem
from lightning_modules.jobs.schema import RuntimeConfig

GPU = "cuda"
"""The device type of a GPU. The device tests replace it with that of a simulated one."""
CPU = torch.device("cpu")
# Each process on a card also holds a CUDA context and library handles, which torch does not count.
CONTEXT_BYTES = 768 * 2**20
# Only torch's GPU allocator raises OutOfMemoryError. The CPU's, CUDA and its libraries raise RuntimeError.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
_NVML_SWITCH = "PYTORCH_NVML_BASED_CUDA_CHECK"

logger = logging.getLogger(__name__)


def best_device() -> torch.device:
    """This process's GPU if torch can use it, and otherwise the CPU."""
    return torch.device(GPU, torch.get_device_module(GPU).current_device()) if _has_usable_gpu() else CPU


@functools.cache
def _has_usable_gpu() -> bool:
    """Launch a test kernel, since `is_available` ignores missing kernels. Warn once if a GPU is unusable."""
    if torch.get_device_module(GPU).is_available():
        with suppress(RuntimeError):
            return torch.ones(1, device=GPU).item() == 1
    if problem := gpu_problem():
        logger.warning("hazesweep runs on the CPU, because %s", problem)
    return False


@contextmanager
def claim_device(runtime: RuntimeConfig) -> Iterator[torch.device]:
    """Limit this process to the job's threads and share of a GPU, and yield the device to train on."""
    threads, gpus, device = torch.get_num_threads(), torch.get_device_module(GPU), CPU
    if runtime.gpu_share:
        device = torch.device(GPU, gpus.current_device())
        # The last job's module and trainer refer to each other, and hold its memory until collected.
        release_memory(device)
        # Ray schedules by fractions of a GPU, but does not enforce them.
        fraction = memory_fraction(runtime.gpu_share, gpus.mem_get_info(device)[1])
        gpus.set_per_process_memory_fraction(fraction, device)
    torch.set_num_threads(runtime.threads)
    try:
        with _without_nvml_check():
            yield device
    finally:
        torch.set_num_threads(threads)
        if runtime.gpu_share:
            gpus.set_per_process_memory_fraction(1.0, device)


@contextmanager
def _without_nvml_check() -> Iterator[None]:
    """Importing Lightning makes `torch.cuda.is_available()` count cards with NVML. This undoes that.

    Every optimiser step calls it. With NVML it is slow, and it is true even if the driver is too old,
    which then crashes training on the CPU too.
    """
    before = os.environ.pop(_NVML_SWITCH, None)
    try:
        yield
    finally:
        if before is not None:
            os.environ[_NVML_SWITCH] = before


def memory_fraction(share: float, card_bytes: int) -> float:
    """The fraction of a card that a trial may allocate, so that all its shares and their contexts fit."""
    return 1.0 if share >= 1 else max(share / 2, share - CONTEXT_BYTES / card_bytes)


def release_memory(device: torch.device) -> None:
    gc.collect()
    if device != CPU:
        torch.get_device_module(device).empty_cache()


def synchronize(device: torch.device) -> None:
    """Wait until the device has finished its queued work. Only timings need this."""
    torch.get_device_module(device).synchronize(device)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy through pinned memory, because a copy from ordinary memory waits for the GPU's queue to empty."""
    if not tensor.is_cpu or device.type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def cudnn_settings(*, benchmark: bool, tf32: bool) -> AbstractContextManager[object]:
    """`benchmark` times cuDNN's algorithms for each new shape, and `tf32` lets them round to 10 bits."""
    cudnn = torch.backends.cudnn
    settings: AbstractContextManager[object] = cudnn.flags(
        enabled=cudnn.enabled, benchmark=benchmark, deterministic=cudnn.deterministic, allow_tf32=tf32
    )
    return settings


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        message in str(error) for message in _OUT_OF_MEMORY_MESSAGES
    )


def random_state(device: torch.device) -> dict[str, Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device != CPU:
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def restore_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device != CPU and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)
