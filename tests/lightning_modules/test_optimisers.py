"""Optimisers, schedules, float16 and kept optimisers. The reference is a bare loop with torch's own."""

import math
import random
import re
from pathlib import Path

import pytest
import timm.optim
import timm.scheduler
import torch
from torch import optim
from torch.nn.functional import l1_loss
from torch.optim import lr_scheduler

from data_shards.common.progress import silent
from data_shards.errors import InputError
from lightning_modules.jobs.schema import Optimisation
from lightning_modules.methods.schedules import learning_rate
from lightning_modules.networks import NETWORKS
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from tests.lightning_modules.trials import assert_identical, new_network, trial  # noqa: F401

# ruff: noqa: F811
STEPS, LR = 9, 0.003
TORCH = "torch.optim.lr_scheduler"
CYCLEGAN = {"name": "cyclegan", "width": 4, "blocks": 1}
OWN_CODE = """
import random
import numpy as np
import torch

def no_decay_on_biases(parameters, lr, weight_decay=0.5):
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0, "lr": lr / 2},
    ]
    return torch.optim.AdamW([group for group in groups if group["params"]], lr)

class Shrinking:
    "It has no state_dict, computes each rate from the last, and gives NumPy numbers."
    def __init__(self, optimizer, factor: float):
        self.optimizer, self.factor = optimizer, np.float64(factor)

    def step(self):
        for group in self.optimizer.param_groups:
            group["lr"] = group["lr"] * self.factor

def jittery(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: random.random())

def negative(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 3)

class Forgetful(torch.optim.SGD):
    count = 0
    def step(self):
        self.count += 1
        self.param_groups[0]["lr"] = 1 / self.count
        super().step()

class Pickled(torch.optim.SGD):
    def state_dict(self):
        return {**super().state_dict(), "random": random.Random(0)}
"""


@pytest.fixture
def own_code(sweep_file):
    Path("own.py").write_text(OWN_CODE)
    exec(OWN_CODE, defined := {})
    return defined


def bare_loop(run, network, optimizer, after_step):
    for step, (hazy, clear) in enumerate(run.batches(), 1):
        optimizer.zero_grad()
        l1_loss(network(hazy), clear).backward()
        optimizer.step()
        after_step(step)
    return network.state_dict()


RECIPES = {
    "adam": (
        {"name": "adam", "betas": [0.5, 0.9], "eps": 1e-3, "amsgrad": True},
        {"name": "cosine", "min_lr": 1e-3},
        lambda weights: optim.Adam(weights, LR, (0.5, 0.9), 1e-3, amsgrad=True),
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, STEPS, 1e-3),
    ),
    "sgd": (
        {"name": "sgd", "momentum": 0.7, "nesterov": True},
        {"name": "multistep", "milestones": [2, 5, 5], "gamma": 0.5},
        lambda weights: optim.SGD(weights, LR, 0.7, nesterov=True),
        lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [2, 5, 5], 0.5),
    ),
    "a class keeps its own weight decay": (
        "torch.optim.AdamW",
        {"name": "step", "every": 2, "gamma": 0.7},
        lambda weights: optim.AdamW(weights, LR),
        lambda optimizer: lr_scheduler.StepLR(optimizer, 2, 0.7),
    ),
    "one cycle also moves the momentum": (
        {"name": "torch.optim.RMSprop", "momentum": 0.9},
        {"name": f"{TORCH}.OneCycleLR", "pct_start": 0.4},
        lambda weights: optim.RMSprop(weights, LR, momentum=0.9),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, LR, STEPS, pct_start=0.4),
    ),
    "timm": (
        {"name": "timm.optim.Lion", "betas": [0.8, 0.9]},
        {"name": "timm.scheduler.CosineLRScheduler", "warmup_t": 2, "warmup_lr_init": 1e-4},
        lambda weights: timm.optim.Lion(weights, LR, (0.8, 0.9)),
        lambda optimizer: timm.scheduler.CosineLRScheduler(optimizer, STEPS, warmup_t=2, warmup_lr_init=1e-4),
    ),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_trial_that_pauses_twice_ends_with_the_weights_of_a_bare_loop(trial, recipe):
    written_optimizer, written_schedule, make_optimizer, make_scheduler = RECIPES[recipe]
    run, network = trial(optimizer=written_optimizer, schedule=written_schedule, steps=STEPS), new_network()
    run.run(allowed_steps=4)
    optimizer = make_optimizer(network.parameters())
    scheduler = make_scheduler(optimizer)
    after_step = scheduler.step if recipe == "timm" else lambda step: scheduler.step()
    # Fused Adam rounds in another order.
    tolerance = 1e-6 if recipe == "adam" else 1e-8
    torch.testing.assert_close(
        run.weights, bare_loop(run, network, optimizer, after_step), rtol=0, atol=tolerance
    )


def test_own_parameter_groups_and_a_scheduler_without_state_resume_exactly_after_a_kill(trial, own_code):
    run = trial(
        "resources: {checkpoint_seconds: 1e-9}\nvalidate_every: 5",
        optimizer="own.py:no_decay_on_biases",
        weight_decay=2,
        schedule={"name": "own.py:Shrinking", "factor": 0.8},
        warmup=3,
        steps=STEPS,
    )

    def kill(update):
        if update.step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run.attempt(run.settings.jobs(0)[0], kill)
    assert run.run().taken == 4
    network = new_network()
    optimizer = own_code["no_decay_on_biases"](list(network.parameters()), LR, 2)

    def set_rates(step):
        for group, peak in zip(optimizer.param_groups, (LR, LR / 2), strict=True):
            group["lr"] = peak * ((step + 1) / 3 if step < 3 else 0.8**step)

    set_rates(0)
    torch.testing.assert_close(run.weights, bare_loop(run, network, optimizer, set_rates), rtol=0, atol=1e-8)


def rates(schedule, steps):
    settings = Optimisation(steps=steps, lr=1, schedule=schedule)
    return [learning_rate(settings, step) for step in range(steps)]


def test_restarts_fall_on_the_steps_that_basicsr_puts_them_on():
    cosine = {"name": "cosine_restarts", "periods": [2, 4], "restart_weights": [1, 0.5], "min_lr": [0.2, 0]}
    root = math.sqrt(0.5)
    assert rates(cosine, 6) == pytest.approx([1, 0.6, 0.2, (1 + root) / 4, 0.25, (1 - root) / 4])
    steps = {
        "name": "multistep",
        "milestones": [1, 3, 4],
        "gamma": 0.5,
        "restarts": [3],
        "restart_weights": [0.8],
    }
    assert rates(steps, 6) == pytest.approx([1, 0.5, 0.5, 0.8, 0.4, 0.4])


@pytest.mark.filterwarnings("ignore:Detected call")
@pytest.mark.parametrize("seed", range(10))
def test_random_milestones_and_lowest_rates_give_torchs_rates(seed):
    draw = random.Random(seed)
    steps, share, marks = draw.randint(2, 40), draw.uniform(0.1, 0.9), draw.choices(range(1, 40), k=4)
    for schedule, make in [
        (
            {"name": "multistep", "milestones": marks, "gamma": share},
            lambda o: lr_scheduler.MultiStepLR(o, marks, share),
        ),
        (
            {"name": "step", "every": marks[0], "gamma": share},
            lambda o: lr_scheduler.StepLR(o, marks[0], share),
        ),
        ({"name": "cosine", "min_lr": share}, lambda o: lr_scheduler.CosineAnnealingLR(o, steps, share)),
        ({"name": "linear", "min_lr": share}, lambda o: lr_scheduler.LinearLR(o, 1, share, steps)),
    ]:
        scheduler = make(optim.SGD([torch.zeros(1)], 1.0))
        assert rates(schedule, steps) == pytest.approx(
            [(*scheduler.get_last_lr(), scheduler.step())[0] for _ in range(steps)]
        )


def configurations(path):
    return make_plan(SweepFile(path), None, silent).search.examples


def test_options_are_swept_by_dotted_path_in_the_trial_and_in_a_stage(sweep_file):
    text = "space: {optimizer.betas.1: [0.9, 0.99], schedule.min_lr: [1e-5], stages.1.optimizer.eps: [1e-4]}"
    path = sweep_file(text, optimizer={"name": "adamw", "betas": [0.8, 0.5]}, stages=[{}, {}])
    for configuration, beta in zip(configurations(path), (0.9, 0.99), strict=True):
        first, second = configuration.settings.stages
        assert first.optimizer == {"name": "adamw", "betas": [0.8, beta]}
        assert second.optimizer == {**first.optimizer, "eps": 1e-4}
        assert first.schedule == second.schedule == {"name": "cosine", "min_lr": 1e-5}


def test_keys_are_those_of_the_version_before_options_and_written_defaults_change_none(sweep_file):
    plain = {"optimizer": "adamw", "schedule": "linear", "weight_decay": 0.1}
    spelt_out = {"optimizer": {"name": "adamw", "eps": 1e-8}, "schedule": {"name": "linear", "min_lr": 0}}
    for fields, key in [
        ({}, "586b54f257ef05b8"),
        ({"weight_decay": 0}, "586b54f257ef05b8"),
        (plain, "53c7d009875e3479"),
        (plain | spelt_out, "53c7d009875e3479"),
    ]:
        assert configurations(sweep_file(**fields))[0].settings.key == key


KEEP = {"keep_optimizer": True}


@pytest.mark.parametrize(
    ("fields", "place", "cause"),
    [
        ({"optimizer": "lion"}, "optimizer", "unknown optimiser 'lion'"),
        ({"optimizer": {"betas": [0.9, 0.99]}}, "optimizer", "needs a `name`"),
        ({"optimizer": {"name": "sgd", "betas": [0.9, 0.99]}}, "optimizer.betas", "unknown sgd option"),
        ({"optimizer": {"name": "adam", "betas": [0.9, 1]}}, "optimizer.betas[1]", "less than 1"),
        ({"optimizer": {"name": "adam", "lr": 0.1}}, "optimizer.lr", "Move it there"),
        ({"optimizer": {"name": "sgd", "momentum": 0, "nesterov": True}}, "optimizer.nesterov", "a momentum"),
        ({"optimizer": {"name": "torch.optim.NAdam", "beta": 0.9}}, "optimizer.beta", "Did you mean 'betas'"),
        ({"optimizer": "torch.optim.Rprop", "weight_decay": 0.1}, "weight_decay", "unknown Rprop argument"),
        ({"optimizer": "torch.optim.LBFGS"}, "optimizer", "LBFGS needs `closure`"),
        ({"optimizer": "timm.optim.Adahessian"}, "optimizer", "second derivatives"),
        ({"optimizer": "own.py:Forgetful"}, "optimizer", "takes other steps after `load_state_dict`"),
        ({"optimizer": "own.py:Pickled"}, "optimizer", "without running code"),
        ({"schedule": "multistep"}, "schedule.milestones", "required"),
        ({"schedule": {"name": "cosine", "min_lr": 0.1}}, "schedule.min_lr", "above `lr`"),
        (
            {"schedule": {"name": "cosine_restarts", "periods": [2, 2]}},
            "schedule.periods",
            "4 of the 5 steps",
        ),
        ({"schedule": f"{TORCH}.ReduceLROnPlateau"}, "schedule", "ReduceLROnPlateau needs a metric"),
        ({"schedule": "timm.scheduler.PlateauLRScheduler"}, "schedule", "needs a metric"),
        (
            {"schedule": {"name": f"{TORCH}.OneCycleLR", "total_steps": 20}, "steps": 99},
            "schedule",
            "by step 21",
        ),
        ({"schedule": {"name": f"{TORCH}.OneCycleLR", "max_lr": 0.1}}, "lr", "changes nothing"),
        ({"schedule": "own.py:jittery"}, "schedule", "other rates each time"),
        ({"schedule": "own.py:negative"}, "schedule", "rate -0.001 at step 4"),
        ({"stages": [{}, {"schedule": "cosin"}]}, "stages[1].schedule", "Did you mean 'cosine'"),
        ({"stages": [KEEP]}, "stages[0].keep_optimizer", "no stage comes before"),
        ({"stages": [{}, {**KEEP, "lr": 0.1}]}, "stages[1].lr", "cannot change this"),
        ({"stages": [{}, KEEP], "warmup": 10}, "warmup", "all 10 steps"),
        (
            {"stages": [{}, KEEP], "model": {"name": "ktdn", "encoder": "tiny"}, "crop": 32},
            "stages[1].keep_optimizer",
            "several parts",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(trial, own_code, fields, place, cause):
    with pytest.raises(InputError, match=f"trial\\.{re.escape(place)}: .*{re.escape(cause)}"):
        trial(**fields)


def test_a_swept_rate_that_no_stage_would_use_is_refused(sweep_file):
    with pytest.raises(InputError, match=r"change nothing\. Set stages\.0\.lr"):
        configurations(sweep_file("space: {lr: [0.1, 0.2]}", stages=[{"lr": 0.3}, KEEP]))


@pytest.mark.parametrize(
    "fields",
    [
        {
            "mixture": "5:1:1",
            "ema": 0.9,
            "warmup": 4,
            "model": {"name": "antn", "width": 8, "repeats": 1, "grid": "1x1"},
        },
        {"schedule": f"{TORCH}.OneCycleLR", "precision": "float16"},
        {"model": CYCLEGAN, "crop": 32},
    ],
    ids=["moving_average", "scheduler_class_in_float16", "adversarial"],
)
def test_stages_that_keep_the_optimiser_end_as_one_long_stage(trial, fields):
    whole = trial(steps=8, **fields)
    staged = trial(stages=[{"steps": 3}, {"steps": 1, **KEEP}, {"steps": 4, **KEEP}], **fields)
    expected, found = whole.run(), staged.run(rungs=[6], allowed_steps=2)
    assert_identical(staged.weights, whole.weights)
    assert (found.delivered, found.step, staged.curve("lr")) == (expected.delivered, 8, whole.curve("lr"))


def test_crops_grow_under_one_schedule_and_a_later_stage_starts_its_own(trial, monkeypatch):
    shapes, forward = [], NETWORKS["aod_net"].forward

    def watched(self, hazy):
        shapes.extend([(len(hazy), hazy.shape[-1])] * self.training)
        return forward(self, hazy)

    run = trial(schedule="linear", steps=2, stages=[{"batch": 3, "lr": 0.4}, {"crop": 24, **KEEP}, {}])
    monkeypatch.setattr(NETWORKS["aod_net"], "forward", watched)
    assert sum(run.run().delivered.values()) == 14
    assert shapes == [(3, 16)] * 2 + [(2, 24)] * 2 + [(2, 16)] * 2
    assert list(run.curve("lr").values()) == pytest.approx([0.4, 0.3, 0.2, 0.1, LR, LR / 2])


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_float16_with_clipping_and_accumulation_resumes_to_torchs_own_recipe(trial, name):
    # This weight makes the first scales overflow, so that steps are skipped before and after the first pause.
    fields = {"loss": {"l1": 320}, "clip": 0.5, "accumulate": 2, "schedule": "constant", "steps": 12}
    run, network = trial(precision="float16", optimizer=name, **fields), new_network()
    run.run(allowed_steps=3)
    weights = list(network.parameters())
    optimizer = optim.SGD(weights, LR, 0.9) if name == "sgd" else optim.Adam(weights, LR, fused=True)
    scaler, scales = torch.amp.GradScaler("cpu"), []
    for hazy, clear in run.batches():
        optimizer.zero_grad()
        for row in range(2):
            with torch.autocast("cpu", torch.float16):
                output = network(hazy[row][None].contiguous(memory_format=torch.channels_last))
            scaler.scale(320 * l1_loss(output.float(), clear[row][None]) / 2).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(weights, 0.5)
        scales.append(scaler.get_scale())
        scaler.step(optimizer)
        scaler.update()
    assert scales[3] > scales[4] >= scales[-2] == scales[-1]
    assert list(run.curve("loss_scale").values()) == scales
    torch.testing.assert_close(run.weights, network.state_dict(), rtol=0, atol=1e-4)


def test_float16_trains_both_sides_of_a_gan_and_resumes_exactly(trial):
    exact, half, paused = (
        trial(model=CYCLEGAN, crop=32, batch=1, steps=14, lr=1e-4, precision=each)
        for each in ("float32", "float16", "float16")
    )
    exact.run(), half.run(), paused.run(allowed_steps=8)
    assert_identical(paused.weights, half.weights)
    for name in ("grad_norm", "grad_norm/discriminators"):
        assert half.curve(name)[14] == pytest.approx(exact.curve(name)[14], rel=0.5)


def test_float16_gradients_that_are_never_finite_end_the_trial(trial, monkeypatch):
    run, forward = trial(precision="float16", steps=35), NETWORKS["aod_net"].forward
    # The root of 0 is finite, and its gradient is not.
    monkeypatch.setattr(NETWORKS["aod_net"], "forward", lambda self, x: (0 * forward(self, x)).sqrt())
    outcome = run.attempt(run.settings.jobs(0)[0])
    assert (outcome.status, "at any loss scale" in outcome.message) == ("diverged", True)
