"""Steps that are replayed as a CUDA graph. The reference is the same job, launched kernel by kernel."""

import pytest
import torch

from lightning_modules.losses import LOSSES
from lightning_modules.methods.step_graph import EAGER_STEPS
from lightning_modules.networks import NETWORKS
from lightning_modules.training.job import run_job
from sweeps.diagnostics.workloads import METHOD_TRIALS
from tests.devices.second_device import IS_REAL
from tests.devices.test_training_on_a_device import TRAINED, psnr, small, train
from tests.lightning_modules.losses.test_perceptual import WEIGHTS

pytestmark = pytest.mark.skipif(not IS_REAL, reason="CUDA graphs need a real GPU: `make test-gpu`")

STEPS = 8


@pytest.fixture
def replays(monkeypatch):
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: (replayed.append(1), replay(graph))[1])
    return replayed


def curves(jobs, runtime):
    """Every point of every curve but the speed, and the final scores."""
    points = []
    for job in jobs:
        outcome = run_job(job, runtime, lambda update: points.extend(update.points))
        assert outcome.status == "finished", outcome.message
        points.extend(outcome.points)
    values = {(each.step, name): value for each in points for name, value in each.values.items()}
    return {key: value for key, value in values.items() if key[1] != "steps_per_second"}, psnr(outcome)


@pytest.fixture
def changes_nothing(prepare, replays):
    def check(trial, expected_replays=STEPS - EAGER_STEPS, **runtime):
        expected, expected_psnr = curves(*prepare(trial, True, STEPS, cuda_graph=False, **runtime))
        assert not replays
        found, found_psnr = curves(*prepare(trial, True, STEPS, **runtime))
        assert len(replays) == expected_replays
        # Some backward kernels add in an order that changes from run to run.
        assert found == pytest.approx(expected, rel=0.01)
        assert found_psnr == pytest.approx(expected_psnr, abs=0.01)

    return check


@pytest.mark.parametrize("name", [*TRAINED, "gunet"])
def test_every_network(changes_nothing, name):
    crop = {"convir": 256, "mix_dehaze_net": 40}.get(name, 32)
    changes_nothing({"model": small(name), "batch": 2, "crop": crop})


@pytest.mark.parametrize("name", sorted(set(LOSSES.names()) - {"feature_transfer", "l1"}))
def test_every_loss(changes_nothing, name):
    if name in ("perceptual", "contrastive") and not isinstance(WEIGHTS, str):
        pytest.skip("the VGG weights are not in the hub cache; `make test` fetches them")
    changes_nothing({"model": "aod_net", "loss": {"l1": 1, name: 1}, "batch": 2, "lr": 0.003})


@pytest.mark.parametrize(
    "trial",
    [
        {"accumulate": 2, "optimizer": "sgd", "clip": 0.1, "loss": {"l1": 1, "ssim": 1}},
        {"precision": "bfloat16", "ema": 0.9},
        {"precision": "float16", "clip": 1},
        {"model": {"name": "aod_net", "before": "clahe", "after": "dcp"}},
    ],
    ids=["accumulation", "bfloat16", "float16", "enhancers"],
)
def test_training_options(changes_nothing, trial):
    changes_nothing({"model": "aod_net", "lr": 0.003, **trial})


def test_a_teacher_and_its_student(changes_nothing):
    changes_nothing(METHOD_TRIALS["distilled"], 2 * (STEPS - EAGER_STEPS))


def test_a_classifier_draws_the_same_dropout_masks(changes_nothing):
    changes_nothing({"model": {"name": "routed", "mild": "dcp", "dense": "dcp", "width": 4}})


def test_a_validation_frees_the_graph_and_later_steps_capture_it_again(changes_nothing):
    changes_nothing({"model": "gunet"}, STEPS - 2 * EAGER_STEPS, validate_every=4)


def test_with_loader_workers(changes_nothing):
    changes_nothing({"model": "aod_net", "lr": 0.003}, loader_workers=2)


@pytest.mark.parametrize("trial", [METHOD_TRIALS["adversarial"], {"model": "aod_net", "crop": "full"}])
def test_steps_that_differ_are_never_replayed(prepare, replays, trial):
    train(*prepare(trial, True, STEPS))
    assert not replays


def test_a_capture_that_does_not_fit_leaves_an_ordinary_job(changes_nothing, monkeypatch):
    forward = NETWORKS["aod_net"].forward

    def greedy(self, hazy):
        if torch.cuda.is_current_stream_capturing():
            torch.empty(2**40, device=hazy.device)
        return forward(self, hazy)

    monkeypatch.setattr(NETWORKS["aod_net"], "forward", greedy)
    changes_nothing({"model": "aod_net", "lr": 0.003}, 0)


def test_a_warm_worker_keeps_no_memory_of_its_earlier_graphs(prepare):
    reserved = []
    for _ in range(6):
        train(*prepare({"model": "gunet"}, True, STEPS))
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[1] * 1.1
