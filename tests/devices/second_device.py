"""The device under test: the simulated one, or a real GPU when HAZESWEEP_TEST_GPU is set."""

import os
import warnings
from contextlib import contextmanager
from unittest import mock

import torch
from pytorch_lightning.loops import _TrainingEpochLoop

from lightning_modules.training import step_groups
from lightning_modules.training import supervisor as supervision
from tests.devices import simulated_device

IS_REAL = bool(os.environ.get("HAZESWEEP_TEST_GPU"))
# A GPU sums in another order, may round to TF32, and draws other dropout masks.
TOLERANCE_DB = 0.1 if IS_REAL else 0.002


def set_up():
    if not IS_REAL:
        simulated_device.install()


@contextmanager
def _waits():
    """Yields a list that, at the end, names each wait for the device."""
    found = []
    if not IS_REAL:
        simulated_device.waits.clear()
        yield found
        found += simulated_device.waits
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
    found += [
        f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)
    ]


@contextmanager
def watching_steps():
    """Yields a list of each training step's waits, from the making of its batch to its last callback.

    A job's first step is left out, since it uploads constants. So is its last, which reports the loss.
    """
    steps, advance, report_seconds = [], _TrainingEpochLoop.advance, supervision.REPORT_SECONDS

    def watched(loop, fetcher):
        is_first = loop.batch_progress.current.ready == 0
        with _waits() as found:
            advance(loop, fetcher)
        if not (is_first or loop.batch_progress.is_last_batch):
            steps.append(found)

    _TrainingEpochLoop.advance, supervision.REPORT_SECONDS = watched, float("inf")
    try:
        with mock.patch.object(step_groups, "STEPS_PER_GROUP", 1):
            yield steps
    finally:
        _TrainingEpochLoop.advance, supervision.REPORT_SECONDS = advance, report_seconds
