"""A trial's curve points and validations on the way. The reference is a bare loop."""

import math
import random
from statistics import fmean

import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio
from torch.nn.functional import l1_loss, mse_loss

from lightning_modules.jobs.schema import StageSettings
from lightning_modules.networks import NETWORKS
from lightning_modules.training.batches import validation_readers
from lightning_modules.training.validation import evenly, plan_validations
from sweeps.config.configuration import Settings
from tests.lightning_modules.trials import assert_identical, new_network, trial  # noqa: F401

# ruff: noqa: F811


def stage(**fields):
    return StageSettings(part="network", mixture={}, augment={}, loss={}, **fields)


def test_points_hold_what_a_bare_loop_measures(trial):
    run = trial(loss={"l1": 1, "mse": 3}, optimizer="sgd", clip=0.01, accumulate=2, steps=9)
    assert run.attempt(run.settings.jobs(0)[0].model_copy(update={"curve_points": 3})).status == "finished"
    network, rows = new_network(), []
    optimizer = torch.optim.SGD(network.parameters(), 0.003, 0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)
    for hazy, clear in run.batches():
        optimizer.zero_grad()
        l1, mse = l1_loss(output := network(hazy), clear), 3 * mse_loss(output, clear)
        (l1 + mse).backward()
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), 0.01)
        rows.append([(l1 + mse).item(), l1.item(), mse.item(), norm.item(), *schedule.get_last_lr()])
        optimizer.step()
        schedule.step()
    columns = dict(
        zip(["loss", "loss/l1", "loss/mse", "grad_norm", "lr"], zip(*rows, strict=True), strict=True)
    )
    for name, column in columns.items():
        expected = {n: fmean(column[n - 3 : n]) if "loss" in name else column[n - 1] for n in (3, 6, 9)}
        assert run.curve(name) == pytest.approx(expected, rel=1e-4), name
    assert [speed > 0 for speed in run.curve("steps_per_second").values()] == [True] * 3


@pytest.mark.parametrize("seed", range(20))
def test_a_trial_of_any_stages_keeps_about_200_points(seed):
    draw = random.Random(seed)
    lengths = [int(10 ** draw.uniform(0, 6)) for _ in range(draw.randint(1, 20))]
    jobs = Settings(model={}, stages=[stage(steps=steps) for steps in lengths]).jobs(0)
    count = sum(len(evenly(job.stage.steps, job.curve_points)) for job in jobs)
    assert min(sum(lengths), 180) <= count <= 200


def test_stages_rungs_and_pauses_leave_the_points_where_they_are(trial):
    plain, cut = (trial(stages=[{"steps": 20}, {"steps": 230}]) for _ in range(2))
    plain.run(), cut.run(rungs=[7, 133], allowed_steps=71)
    assert (len(plain.curve("loss")), max(plain.curve("loss"))) == (200, 250)
    assert plain.curve("loss/l1") == plain.curve("loss")
    for name in ("lr", "grad_norm"):
        assert cut.curve(name) == plain.curve(name)


@pytest.mark.parametrize("killed_at", [3, 5])
def test_a_kill_in_the_scoring_after_a_checkpoint_loses_no_point(trial, monkeypatch, killed_at):
    run, forward, steps = trial("validate_every: 3"), NETWORKS["aod_net"].forward, []

    def killed(self, hazy):
        steps.extend([1] * self.training)
        if not self.training and len(steps) == killed_at:
            raise KeyboardInterrupt
        return forward(self, hazy)

    with monkeypatch.context() as patch:
        patch.setattr(NETWORKS["aod_net"], "forward", killed)
        with pytest.raises(KeyboardInterrupt):
            run.run()
    assert run.run().taken == 5 - killed_at
    assert sorted(run.curve("loss")) == [1, 2, 3, 4, 5]


def test_a_trial_that_diverges_keeps_its_finite_values(trial):
    run = trial(lr=1e30)
    assert run.attempt(run.settings.jobs(0)[0]).status == "diverged"
    assert 1 <= len(run.curve("loss")) < len(run.curve("lr"))
    assert all(map(math.isfinite, run.curve("loss").values()))


def test_validations_on_the_way_change_no_weight_and_no_score(trial, monkeypatch):
    forward = NETWORKS["aod_net"].forward
    # This network draws random numbers in training and in scoring.
    monkeypatch.setattr(
        NETWORKS["aod_net"], "forward", lambda self, x: forward(self, x + torch.rand(()) / 99)
    )
    validated, plain = trial(steps=120), trial("validate_every: 1000", steps=120)
    assert validated.run().scores == plain.run().scores
    assert_identical(validated.weights, plain.weights)
    assert [each.step for each in validated.messages[:-1] if each.means] == [60]
    assert list(validated.curve("val_crops/a/ssim")) == [30, 60, 90, 120]
    assert not plain.curve("val_crops/a/ssim")


def test_a_quick_validation_scores_the_centre_of_a_validation_image(trial):
    run, network = trial(steps=40, ema=0.9), new_network()
    run.run()
    network.load_state_dict(run.weights)
    for source, reader in validation_readers(run.runtime).items():
        hazy, clear = (torch.tensor(image[4:36, 8:40]).permute(2, 0, 1) / 255 for image in reader[2])
        expected = peak_signal_noise_ratio(clear.numpy(), network(hazy[None])[0].clamp(0, 1).detach().numpy())
        assert run.curve(f"val_crops/{source}/psnr")[40] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(30))
def test_every_stage_is_validated_several_times_for_a_small_share_of_its_pixels(seed):
    draw = random.Random(seed)
    steps, crop, batch = int(10 ** draw.uniform(2.5, 6)), draw.choice([64, 240]), draw.choice([1, 2, 16])
    sizes = {"synthetic": [(400, 400)] * draw.randint(1, 500), "real": [(1200, 1600)] * 5}
    whole, quick, crops = plan_validations(stage(steps=steps, crop=crop, batch=batch), None, sizes)
    assert 4 <= max(len(whole) + 1, len(quick)) <= 10
    pixels = sum(height * width for source in sizes.values() for height, width in source)
    scored = len(whole) * pixels + len(quick) * crops * len(sizes) * crop**2
    assert scored <= 0.15 * 3 * steps * batch * crop**2
