"""Memory faults, loader workers, compiling and checkpoints, as far as the CPU can show them."""

import logging

import pytest
import torch
from torch.utils.data import DataLoader

from lightning_modules.hardware import devices
from lightning_modules.tiling import memory
from lightning_modules.training import job as training
from lightning_modules.training.batches import open_stream, step_batches
from lightning_modules.weights.checkpoints import require_checkpoint
from tests.lightning_modules.test_training import prepare, train  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("cuFFT error: CUFFT_ALLOC_FAILED", True),
        ("DefaultCPUAllocator: can't allocate memory", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_every_spelling_of_out_of_memory_is_recognised(message, expected):
    assert devices.is_out_of_memory(RuntimeError(message)) == expected


@pytest.mark.parametrize("gibibytes", [16, 24, 80])
@pytest.mark.parametrize("trials", [2, 3, 4, 8])
def test_the_shares_of_a_card_leave_room_for_each_process(gibibytes, trials):
    card = gibibytes * 2**30
    each = devices.memory_fraction(1 / trials, card) * card + devices.CONTEXT_BYTES
    assert trials * each == pytest.approx(card)


def test_a_gpu_that_cannot_be_used_is_explained_once(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices, "gpu_problem", lambda: "the NVIDIA driver is too old.")
    devices._has_usable_gpu.cache_clear()
    with caplog.at_level(logging.WARNING):
        assert [devices.best_device().type for _ in range(2)] == ["cpu", "cpu"]
    devices._has_usable_gpu.cache_clear()
    assert caplog.messages == ["hazesweep runs on the CPU, because the NVIDIA driver is too old."]


@pytest.mark.parametrize(
    ("is_cached", "asked", "expected"), [(True, None, 0), (False, None, 2), (True, 1, 1)]
)
def test_loader_workers_start_only_to_decode_or_when_asked_for(
    prepare, monkeypatch, is_cached, asked, expected
):
    job, runtime = prepare({"loader_workers": asked, "decoding_workers": 2})
    if not is_cached:
        monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", "0")
    batches = step_batches(open_stream(job.stage, runtime, 0), range(3), runtime, devices.CPU)
    assert (batches.num_workers if isinstance(batches, DataLoader) else 0) == expected


def test_a_crash_in_validation_costs_no_step(prepare, monkeypatch):
    job, runtime = prepare({"validate_every": 3})
    with monkeypatch.context() as patch:
        patch.setattr(training, "score_sources", lambda *_: 1 / 0)
        assert training.run_job(job, runtime, lambda update: None).status == "failed"
    assert require_checkpoint(runtime.checkpoint(job.id))["step"] == 3
    assert train(job, runtime).taken == 2


def test_the_cpu_tiles_only_what_its_whole_memory_could_not_hold(monkeypatch):
    from lightning_modules.networks.building import build_model, resolve_model
    from lightning_modules.scoring.tile_choice import TileChoice

    monkeypatch.setattr(memory, "_within_container", lambda total: 2**30)
    network, sizes = build_model(resolve_model("aod_net")), {"small": (1200, 1600), "large": (4000, 6000)}
    assert TileChoice(network, sizes, devices.CPU, {}).tiles == {"large": 2048}


def test_compiling_goes_on_past_eight_kinds_of_job_and_is_reused_within_a_kind(prepare, monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda function, dynamic, mode: compile_(function, backend=backend, dynamic=dynamic)
    )
    job, runtime = prepare({"compile": True}, steps=1, batch=2)
    for number, crop in enumerate([*range(8, 18), 17, 17]):
        stage = job.stage.model_copy(update={"crop": crop, "lr": 0.001 * (number + 1)})
        train(job.model_copy(update={"id": str(number), "stage": stage}), runtime)
    assert len(graphs) == 10
