"""The real training path on a second device. The reference is the same job on the CPU."""

import pytest
import torch

from lightning_modules.hardware import devices
from lightning_modules.losses import LOSSES
from lightning_modules.methods import METHODS
from lightning_modules.metrics import METRICS
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.building import build_model, resolve_model
from lightning_modules.training.job import run_job
from lightning_modules.weights.checkpoints import require_checkpoint
from sweeps.diagnostics.workloads import METHOD_TRIALS
from tests.devices.second_device import IS_REAL, TOLERANCE_DB, watching_steps
from tests.lightning_modules.losses.test_perceptual import WEIGHTS
from tests.lightning_modules.metrics.weights import NEED_WEIGHTS, provide_weights
from tests.lightning_modules.networks.test_contract import SMALL

UNTRAINED = ["clahe", "dcp", "dip", "identity", "retinex"]
# The methods' own test covers these.
TRAINED = sorted(set(NETWORKS.names()) - {*UNTRAINED, "cyclegan", "ktdn", "gunet", "routed"})


def small(name):
    return {"name": name, **SMALL.get(name, {})}


def train(jobs, runtime, status="finished"):
    for job in jobs:
        outcome = run_job(job, runtime, lambda update: None)
        assert outcome.status == status, outcome.message
    return outcome


def psnr(outcome):
    return outcome.scores["synthetic"]["psnr"]


@pytest.fixture
def agrees_and_never_waits(prepare):
    def check(trial, steps=None):
        expected = train(*prepare(trial, False, steps))
        with watching_steps() as watched:
            found = train(*prepare(trial, True, steps))
        assert watched
        assert {wait for step in watched for wait in step} == set()
        assert psnr(found) == pytest.approx(psnr(expected), abs=TOLERANCE_DB)
        assert found.delivered == expected.delivered

    return check


@pytest.mark.parametrize("method", METHOD_TRIALS)
def test_twenty_steps_of_each_method_give_the_cpus_scores_with_no_wait(
    agrees_and_never_waits, method, caplog
):
    agrees_and_never_waits(METHOD_TRIALS[method])
    assert "learnt nothing" not in caplog.text


def test_those_trials_use_every_method():
    models = [build_model(resolve_model(trial["model"])) for trial in METHOD_TRIALS.values()]
    assert {part.method for model in models for part in model.parts().values()} == set(METHODS.names())


@pytest.mark.parametrize("name", TRAINED)
def test_every_network(agrees_and_never_waits, name):
    crop = {"convir": 256, "mix_dehaze_net": 40}.get(name, 32)
    agrees_and_never_waits({"model": small(name), "batch": 2, "crop": crop}, steps=3)


@pytest.mark.parametrize("name", sorted(set(UNTRAINED) - {"identity"}))
def test_every_enhancer_before_and_after_a_network(agrees_and_never_waits, name):
    agrees_and_never_waits(
        {"model": {"name": "aod_net", "before": small(name), "after": small(name)}}, steps=3
    )


@pytest.mark.parametrize("name", sorted(set(LOSSES.names()) - {"feature_transfer"}))
def test_every_loss(agrees_and_never_waits, name):
    if name in ("perceptual", "contrastive") and not isinstance(WEIGHTS, str):
        pytest.skip("the VGG weights are not in the hub cache; `make test` fetches them")
    agrees_and_never_waits({"model": "aod_net", "loss": {name: 1}, "batch": 2}, steps=3)


@pytest.mark.parametrize(
    "trial",
    [
        {"accumulate": 3, "optimizer": "sgd", "clip": 0.1},
        {"crop": "full", "optimizer": "adamw", "weight_decay": 0.1},
        {"model": {"name": "routed", "mild": {"name": "aod_net", "before": "clahe"}, "dense": "dcp"}},
    ],
    ids=["accumulation", "whole_images", "expert_behind_an_enhancer"],
)
def test_training_options(agrees_and_never_waits, trial):
    agrees_and_never_waits({"model": "aod_net", **trial}, steps=4)


@pytest.mark.parametrize(
    "waiting",
    [
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x[x > 0.5],
        lambda x: x[:, [0, 2]],
        lambda x: x.new_tensor([1, 2]),
        lambda x: torch.ones(3).to(x.device),
    ],
    ids=["item", "to_host", "mask", "list_index", "constant", "blocking_copy"],
)
def test_the_watch_notices_each_kind_of_wait(prepare, monkeypatch, waiting):
    forward = NETWORKS["aod_net"].forward
    monkeypatch.setattr(NETWORKS["aod_net"], "forward", lambda self, x: (waiting(x), forward(self, x))[1])
    with watching_steps() as watched:
        train(*prepare({"model": "aod_net"}, True, steps=4, cuda_graph=False))
    assert [bool(step) for step in watched] == [True, True]


def test_the_device_refuses_what_a_gpu_refuses():
    on_device = torch.ones(3).to(devices.best_device())
    with pytest.raises(RuntimeError, match="two devices"):
        on_device + torch.ones(3)
    with pytest.raises((TypeError, RuntimeError)):
        on_device.numpy()


@pytest.mark.parametrize("name", [*NEED_WEIGHTS, "psnr_y_crop4_8bit"])
def test_metrics_with_weights_and_variants(name):
    provide_weights(name)
    side = max(48, METRICS[name].smallest_side)
    pair = torch.rand(2, 3, side, side, generator=torch.Generator().manual_seed(0))
    metric = METRICS.build(name)
    found = metric(*pair.to(devices.best_device()))
    assert found == pytest.approx(metric(*pair), rel=0.01 if IS_REAL else 1e-4)


def test_every_other_metric_and_a_validation_on_the_way(prepare):
    names = [name for name in METRICS.names() if name not in NEED_WEIGHTS]
    curves, outcomes = [[], []], []
    for on_device, curve in zip((False, True), curves, strict=True):
        [job], runtime = prepare({"model": "aod_net"}, on_device, 4, metrics=names, validate_every=2)
        outcomes.append(run_job(job, runtime, curve.append))
    expected, found = (outcome.scores["synthetic"] for outcome in outcomes)
    assert list(found) == names
    for name in names:
        assert found[name] == pytest.approx(expected[name], rel=0.01 if IS_REAL else 1e-4), name
    [expected], [found] = ([each.means["synthetic"] for each in curve if each.means] for curve in curves)
    assert found == pytest.approx(expected, rel=0.01 if IS_REAL else 1e-4)


@pytest.mark.parametrize("method", ["supervised", "adversarial"])
@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_checkpoint_continues_on_either_device(prepare, method, first, second):
    expected = train(*prepare(METHOD_TRIALS[method], False, steps=6))
    [job], runtime = prepare(METHOD_TRIALS[method], first, steps=6)
    train([job.model_copy(update={"allowed_steps": 3})], runtime, "paused")
    assert require_checkpoint(runtime.checkpoint(job.id))["step"] == 3
    with watching_steps() as watched:
        found = train([job], runtime.model_copy(update={"gpu_share": float(second)}))
    assert (found.taken, watched) == (3, [[]])
    assert psnr(found) == pytest.approx(psnr(expected), abs=TOLERANCE_DB)


def test_bfloat16_stays_close_to_float32(prepare):
    expected = train(*prepare({"model": "aod_net"}, False))
    found = train(*prepare({"model": "aod_net", "precision": "bfloat16"}, True))
    assert psnr(found) != psnr(expected)
    assert psnr(found) == pytest.approx(psnr(expected), abs=0.1)
