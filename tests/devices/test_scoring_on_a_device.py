"""Validation that does not fit, and the commands that use a trained model, on the second device."""

import cv2
import numpy as np
import pytest
import torch

import sweeps
from lightning_modules.hardware import devices
from lightning_modules.training.job import run_job
from sweeps.diagnostics.workloads import plan_workload, write_pairs
from tests.devices import simulated_device
from tests.devices.second_device import IS_REAL, TOLERANCE_DB

simulated_only = pytest.mark.skipif(IS_REAL, reason="it needs a card whose memory the test can set")
# AOD-Net's widest tensor has 12 float channels.
TILE_OF_256 = 256 * 256 * 12 * 4


@pytest.fixture(scope="module")
def large_pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("large") / "pairs", 300)


@pytest.fixture
def train(large_pairs, tmp_path_factory):
    def outcome(on_device, report=lambda update: None):
        workload = plan_workload({"model": "aod_net"}, large_pairs, large_pairs.parent / "sweep.yaml")
        changes = {"checkpoints": tmp_path_factory.mktemp("checkpoints"), "gpu_share": float(on_device)}
        runtime = workload.runtime.model_copy(update=changes | {"validate_every": 8, "metrics": ["psnr"]})
        return run_job(workload.jobs[0], runtime, report)

    return outcome


@simulated_only
@pytest.mark.parametrize("shrinks_later", [False, True])
def test_an_image_that_does_not_fit_is_scored_in_tiles(train, monkeypatch, shrinks_later):
    def shrink_memory(_=None):
        monkeypatch.setattr(simulated_device.card, "largest_tensor", TILE_OF_256)

    expected = train(False)
    if not shrinks_later:
        shrink_memory()
    found = train(True, shrink_memory)
    assert (expected.tiles, found.tiles, found.status) == ({}, {"synthetic": 256}, "finished")
    assert found.scores["synthetic"]["psnr"] == pytest.approx(expected.scores["synthetic"]["psnr"], abs=0.001)


@simulated_only
def test_images_that_cannot_fit_at_all_cost_no_step(train, monkeypatch):
    monkeypatch.setattr(simulated_device.card, "largest_tensor", 300 * 300 * 3 * 4 - 1)
    outcome = train(True)
    assert (outcome.status, outcome.step) == ("out_of_memory", 0)
    assert "The 300x300 images of synthetic do not fit in memory, even in tiles" in outcome.message


@simulated_only
def test_a_share_of_a_card_is_enforced_only_while_the_job_runs(prepare):
    [job], runtime = prepare({"model": "aod_net"}, True, 3, gpu_share=0.25, validate_every=1)
    fractions = []
    run_job(job, runtime, lambda update: fractions.append(simulated_device.card.fraction))
    assert (set(fractions), simulated_device.card.fraction) == ({(4 - 0.75) / 16}, 1)


@pytest.fixture
def checkpoint(prepare):
    [job], runtime = prepare({"model": {"name": "antn", "width": 8}}, False, 3)
    run_job(job, runtime, lambda update: None)
    return runtime.checkpoint(job.id)


def test_evaluate_gives_the_cpus_scores(checkpoint, pairs, monkeypatch):
    found = sweeps.evaluate(checkpoint, pairs, split="all")
    monkeypatch.setattr(devices, "_has_usable_gpu", lambda: False)
    expected = sweeps.evaluate(checkpoint, pairs, split="all")
    assert (found.device, expected.device) == (devices.GPU, "cpu")
    assert (found.psnr, found.ssim) == pytest.approx((expected.psnr, expected.ssim), abs=TOLERANCE_DB / 10)


@pytest.mark.parametrize("tile", [None, 160])
def test_dehaze_gives_the_cpus_pixels(checkpoint, large_pairs, tmp_path, monkeypatch, tile):
    photo = large_pairs / "hazy/0.png"
    found = sweeps.dehaze(checkpoint, photo, tmp_path / "device.png", tile=tile, maps=True)
    monkeypatch.setattr(devices, "_has_usable_gpu", lambda: False)
    sweeps.dehaze(checkpoint, photo, tmp_path / "cpu.png", tile=tile, maps=True)
    first, second = (cv2.imread(str(tmp_path / name)).astype(int) for name in ("device.png", "cpu.png"))
    assert found.device == devices.GPU
    assert np.abs(first - second).max() <= 1


def test_scoring_does_not_round_to_tf32(prepare):
    [job], runtime = prepare({"model": "aod_net"}, True, 2)
    seen = set()

    def note(module, inputs):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((module.training, torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        run_job(job, runtime, lambda update: None)
    assert seen == {(True, True, True), (False, False, False)}
