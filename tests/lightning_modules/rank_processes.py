"""Processes that form a real gloo group for one call, with no Ray."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from tempfile import TemporaryDirectory

from torch import distributed

from data_shards.common.plugins.code import using
from lightning_modules.training.job import run_job


def _as_rank(rank, count, folder, job, runtime):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(minutes=4), world_size=count, rank=rank
    )
    try:
        with using(runtime.code):
            return run_job(job, runtime, lambda update: None)
    finally:
        distributed.destroy_process_group()


@contextmanager
def rank_processes(most):
    """Yields a function that runs a job on so many ranks, and returns each one's outcome."""
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(most)]

        def run(count, job, runtime):
            with TemporaryDirectory() as folder:
                calls = [pools[n].submit(_as_rank, n, count, folder, job, runtime) for n in range(count)]
                return [call.result() for call in calls]

        yield run
