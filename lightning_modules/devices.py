"""Taking a device for one job, and leaving nothing behind for the next."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from lightning_modules.settings import Workplace


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def claim_device(workplace: Workplace) -> Iterator[torch.device]:
    threads = torch.get_num_threads()
    torch.set_num_threads(workplace.threads)
    device = torch.device("cuda", torch.cuda.current_device()) if workplace.gpu_share else torch.device("cpu")
    if workplace.gpu_share:
        # The last job's module and trainer refer to each other, and hold its memory until collected.
        gc.collect()
        torch.cuda.empty_cache()
        # To Ray a share of a card is only bookkeeping.
        torch.cuda.set_per_process_memory_fraction(min(1.0, workplace.gpu_share), device)
    try:
        yield device
    finally:
        torch.set_num_threads(threads)


def is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def random_state(device: torch.device) -> dict[str, Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device.type == "cuda":
        state["cuda"] = torch.cuda.get_rng_state(device)
    return state


def restore_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)
