"""Runs work on threads. Decoding, hashing and writing all release the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2

_MAX_THREADS = 8


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_THREADS)


@contextmanager
def in_parallel[Job, Outcome](
    work: Callable[[Job], Outcome], jobs: Sequence[Job]
) -> Iterator[Iterator[Outcome]]:
    """Yield the results of `work` in order. Leaving the block cancels the calls that have not started."""
    pool = ThreadPoolExecutor(thread_count())
    try:
        yield pool.map(work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def serial_opencv() -> Iterator[None]:
    """Turn off OpenCV's threads, which would use every core of the machine and compete with torch."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        if threads > 1:  # In a forked process, setting 1 would wait forever for the parent's threads.
            cv2.setNumThreads(threads)
