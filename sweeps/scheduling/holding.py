"""Which GPUs a launch is charged for, and since when."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from sweeps.planning.plan import Plan

JOB_START = "HAZESWEEP_JOB_START"
"""A submitted job sets this to the time at which its allocation began, in seconds since the epoch."""
ALIVE_SECONDS = 30


def slot_cards(plan: Plan) -> int:
    """The GPUs that the plan's trials spread over."""
    return min(_all_cards(plan), plan.allocation.slots * math.ceil(plan.allocation.gpus))


def held_cards(plan: Plan) -> int:
    """A cluster charges for every GPU of the allocation. A workstation's other GPUs stay free."""
    is_allocated = plan.cluster is not None or "SLURM_JOB_ID" in os.environ
    return _all_cards(plan) if is_allocated else slot_cards(plan)


def held_since(began: float) -> float:
    """When the cluster's job started, or else `began`."""
    with suppress(KeyError, ValueError):
        return min(began, float(os.environ[JOB_START]))
    return began


def _all_cards(plan: Plan) -> int:
    return sum(node.gpus for node in plan.cluster) if plan.cluster else torch.cuda.device_count()


@contextmanager
def noting_meanwhile(note: Callable[[], None]) -> Iterator[None]:
    """Call `note` regularly from another thread, so that a kill in a long block leaves its time recorded.

    The block itself must not write to the log.
    """
    over = threading.Event()

    def repeat() -> None:
        with suppress(OSError):  # The driver meets a full disk at its own next entry.
            while not over.wait(ALIVE_SECONDS):
                note()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
