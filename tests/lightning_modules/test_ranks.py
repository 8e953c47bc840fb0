"""Adding ranks changes the time and not the experiment. The reference is one process."""

import numpy as np
import pytest
import torch
from torch import nn

from data_shards.common.progress import silent
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.building import build_model, resolve_model
from lightning_modules.training.job import run_job
from lightning_modules.weights.checkpoints import require_checkpoint
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from tests.lightning_modules.rank_processes import rank_processes

ANTN = {"name": "antn", "width": 8, "repeats": 1, "grid": "1x1"}
KTDN = {"name": "ktdn", "encoder": "tiny"}


@pytest.fixture(scope="module")
def on_ranks():
    with rank_processes(3) as run:
        yield run


@pytest.fixture
def prepare(sweep_file, tmp_path_factory):
    def jobs_and_runtime(**trial):
        plan = make_plan(SweepFile(sweep_file(**trial)), None, silent, single=True)
        changes = {"checkpoints": tmp_path_factory.mktemp("checkpoints"), "threads": 1}
        return plan.search.examples[0].settings.jobs(0), plan.runtime.model_copy(update=changes)

    return jobs_and_runtime


def alone(job, runtime):
    return run_job(job, runtime, lambda update: None)


def agreed(outcomes, status="finished"):
    assert [outcome.status for outcome in outcomes] == [status] * len(outcomes), outcomes[0].message
    assert len({outcome.model_dump_json(exclude={"seconds"}) for outcome in outcomes}) == 1
    return outcomes[0]


def psnr(outcome):
    return np.concatenate([scores["psnr"] for scores in outcome.scores.values()])


def weights(job, runtime):
    return require_checkpoint(runtime.checkpoint(job.id))["weights"]


@pytest.mark.parametrize("model", ["aod_net", "gunet"])
def test_one_and_two_ranks_agree_within_a_hundredth_of_a_decibel_after_80_steps(prepare, on_ranks, model):
    trial = {"model": model, "steps": 80, "crop": 32, "batch": 4, "lr": 1e-4, "mixture": "5:1:1"}
    ([job], first), (_, second) = prepare(**trial), prepare(**trial)
    one, two = alone(job, first), agreed(on_ranks(2, job, second))
    assert psnr(two) == pytest.approx(psnr(one), abs=0.01)
    assert two.delivered == one.delivered


@pytest.mark.parametrize(
    "trial",
    [
        {"model": ANTN, "accumulate": 4, "ema": 0.5, "clip": 0.05},
        {"model": {**ANTN, "before": "clahe"}, "crop": "full", "augment": "flip_rotate"},
        {"accumulate": 4, "crop": "full", "augment": "flip_rotate"},
    ],
    ids=["pieces_that_miss_a_rank", "whole_images_of_two_sizes", "the_same_without_batch_norm"],
)
def test_weights_and_batch_norm_statistics_are_those_of_one_process(prepare, on_ranks, trial):
    trial |= {"optimizer": "sgd", "lr": 0.05}
    ([job], first), (_, second) = prepare(**trial), prepare(**trial)
    one, three = alone(job, first), agreed(on_ranks(3, job, second))
    torch.testing.assert_close(weights(job, second), weights(job, first), atol=1e-4, rtol=1e-3)
    assert psnr(three) == pytest.approx(psnr(one), abs=1e-3)


def test_every_network_normalises_batches_with_the_layer_that_is_made_global():
    for name in NETWORKS.names():
        with torch.device("meta"):
            layers = build_model(resolve_model(name)).modules()
        assert {type(each) for each in layers if isinstance(each, nn.modules.batchnorm._BatchNorm)} <= {
            nn.BatchNorm2d
        }


def test_routed_experts_learn_the_same_though_a_rank_may_hold_no_crop_of_theirs(prepare, on_ranks):
    model = {"name": "routed", "mild": ANTN, "dense": "aod_net", "width": 4, "dense_above": 0.45}
    trial = {"model": model, "optimizer": "sgd", "lr": 0.05, "batch": 3, "steps": 8}
    (jobs, first), (_, second) = prepare(**trial), prepare(**trial)
    for job in jobs:
        one, three = alone(job, first), agreed(on_ranks(3, job, second))
    start, expected, found = weights(jobs[0], first), weights(job, first), weights(job, second)
    for route in ("mild", "dense"):
        names = [name for name in found if name.startswith(route)]
        assert any(not torch.equal(start[name], expected[name]) for name in names)
        torch.testing.assert_close(
            [found[name] for name in names], [expected[name] for name in names], atol=1e-4, rtol=1e-3
        )
    assert [len(three.labels[source]) for source in "abc"] == [len(one.labels[source]) for source in "abc"]


def test_a_teacher_and_its_student_learn_the_same(prepare, on_ranks):
    trial = {"model": KTDN, "loss": {"l1": 1, "feature_transfer": 1}, "optimizer": "sgd", "steps": 2}
    trial |= {"crop": 32, "batch": 4}
    (jobs, first), (_, second) = prepare(**trial), prepare(**trial)
    for job in jobs:
        one, two = alone(job, first), agreed(on_ranks(2, job, second))
    assert two.loss == pytest.approx(one.loss, rel=1e-3)
    assert psnr(two) == pytest.approx(psnr(one), abs=0.01)


def test_two_images_in_one_shard_are_scored_once_by_three_ranks(prepare, on_ranks):
    [trained], runtime = prepare()
    alone(trained, runtime)
    runtime.sources = {"a": runtime.sources["a"]}
    job = trained.model_copy(update={"id": "test", "stage": None, "parent": trained.id, "split": "test"})
    scores = agreed(on_ranks(3, job, runtime)).scores
    assert len(scores["a"]["psnr"]) == 2
    assert scores == alone(job, runtime).scores


def test_all_ranks_stop_when_the_loss_diverges(prepare, on_ranks):
    [job], runtime = prepare(optimizer="sgd", lr=1e30)
    agreed(on_ranks(2, job, runtime), "diverged")


def test_a_checkpoint_continues_exactly_and_under_any_other_number_of_ranks(prepare, on_ranks):
    trial = {"model": ANTN, "steps": 9, "optimizer": "sgd", "lr": 0.05, "ema": 0.5}
    ([job], whole), (_, resumed), (_, moved) = (prepare(**trial) for _ in range(3))
    expected, brief = agreed(on_ranks(2, job, whole)), job.model_copy(update={"allowed_steps": 3})
    for runtime in (resumed, moved):
        assert agreed(on_ranks(2, brief, runtime), "paused").step == 3
    assert agreed(on_ranks(2, job, resumed)).scores == expected.scores
    assert alone(brief, moved).step == 6
    ended = agreed(on_ranks(3, job, moved))
    assert (ended.taken, ended.delivered) == (3, expected.delivered)
    assert psnr(ended) == pytest.approx(psnr(expected), abs=1e-3)


def test_ranks_pause_at_one_step_though_their_clocks_differ(prepare, on_ranks):
    [job], runtime = prepare(steps=10**6)
    paused = agreed(on_ranks(3, job.model_copy(update={"allowed_seconds": 1}), runtime), "paused")
    assert require_checkpoint(runtime.checkpoint(job.id))["step"] == paused.step


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("float16", 0.05)])
def test_two_ranks_give_the_curves_of_one_process(prepare, on_ranks, precision, tolerance):
    # No gradient may overflow: a rank's are larger than one process's, so the two would skip other steps.
    trial = {"loss": {"l1": 2, "mse": 1}, "batch": 4, "accumulate": 3, "steps": 40, "lr": 1e-4, "clip": 1}
    ([job], first), (_, second) = (prepare(precision=precision, **trial) for _ in range(2))
    one, two = alone(job, first), agreed(on_ranks(2, job, second))
    expected, found = (outcome.points[-1].values for outcome in (one, two))
    assert {"loss/mse", "grad_norm", "val_crops/c/psnr"} <= {*found} == {*expected}
    assert found.get("loss_scale", 2**16) == 2**16
    for name in {*found} - {"steps_per_second"}:
        assert found[name] == pytest.approx(expected[name], rel=tolerance), name
    assert psnr(two) == pytest.approx(psnr(one), abs=0.05)
