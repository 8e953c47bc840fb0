"""Work spread over this process's cores. Decoding, hashing and writing all release the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 8


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


@contextmanager
def in_parallel(work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Iterator[Outcome]]:
    """The outcomes in order. Leaving the block drops the jobs not yet begun and waits for the others."""
    pool = ThreadPoolExecutor(thread_count())
    try:
        yield pool.map(work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)
