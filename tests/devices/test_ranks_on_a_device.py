"""Two gloo ranks that share the second device. Lightning gives their DDP that device, as it does on CUDA."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from lightning_modules.training.job import run_job
from lightning_modules.weights.checkpoints import require_checkpoint
from tests.devices import second_device
from tests.devices.second_device import IS_REAL, TOLERANCE_DB, watching_steps

ANTN = {"name": "antn", "width": 8, "repeats": 1, "grid": "1x1"}
ROUTED = {"name": "routed", "mild": ANTN, "dense": "aod_net", "width": 4, "dense_above": 0.3}


def as_rank(rank, store, jobs, runtime):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{store}", timedelta(minutes=1), world_size=2, rank=rank)
    seen = set()

    def note(module, inputs):
        if isinstance(module, DistributedDataParallel):
            seen.add(f"DDP on {module.device_ids}")
        elif isinstance(module, nn.SyncBatchNorm):
            seen.add("SyncBatchNorm")

    try:
        with watching_steps() as watched, nn.modules.module.register_module_forward_pre_hook(note):
            outcomes = [run_job(job, runtime, lambda update: None) for job in jobs]
    finally:
        distributed.destroy_process_group()
    return outcomes, {wait for step in watched for wait in step}, seen


@pytest.fixture(scope="module")
def on_two_ranks(tmp_path_factory):
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, context, second_device.set_up)) for _ in range(2)]

        def run(jobs, runtime):
            store = tmp_path_factory.mktemp("group") / "store"
            calls = [pool.submit(as_rank, rank, store, jobs, runtime) for rank, pool in enumerate(pools)]
            return [call.result() for call in calls]

        yield run


@pytest.mark.parametrize(
    ("trial", "has_batch_norm"),
    [
        ({"model": "aod_net"}, False),
        ({"model": ANTN, "ema": 0.5}, True),
        ({"model": ANTN, "accumulate": 3, "batch": 4, "crop": 48}, True),
        ({"model": ROUTED, "batch": 2}, True),
    ],
    ids=["plain", "batch_norm", "pieces_that_miss_a_rank", "routed"],
)
def test_two_ranks_learn_what_one_cpu_process_does(prepare, on_two_ranks, trial, has_batch_norm):
    trial |= {"optimizer": "sgd", "lr": 0.05}
    (jobs, alone), (_, shared) = prepare(trial, False, steps=6), prepare(trial, True, steps=6)
    expected = [run_job(job, alone, lambda update: None) for job in jobs][-1]
    for outcomes, waits, seen in on_two_ranks(jobs, shared):
        assert {each.status for each in outcomes} == {"finished"}, "".join(each.message for each in outcomes)
        assert seen == {"DDP on [0]", *["SyncBatchNorm"] * has_batch_norm}
        assert outcomes[-1].delivered == expected.delivered
        # torch's SyncBatchNorm waits, to drop the ranks with no input. On a real card gloo itself waits.
        assert IS_REAL or {wait for wait in waits if "nn/modules/_functions.py" not in wait} == set()
    found, wanted = (require_checkpoint(each.checkpoint(jobs[-1].id))["weights"] for each in (shared, alone))
    # The classifier's dropout masks depend on the number of ranks.
    names = [name for name in wanted if not name.startswith("classifier")]
    torch.testing.assert_close(
        [found[name] for name in names], [wanted[name] for name in names], atol=TOLERANCE_DB / 10, rtol=1e-3
    )
