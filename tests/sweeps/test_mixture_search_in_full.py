"""The mixture search for a schedule that cannot be branched, which therefore fits full runs."""

import numpy as np
import pytest

from data_shards.common.plugins.code import Code, using
from sweeps.search.mixture import FULL_RUNS
from tests.sweeps.mixture_worlds import STEPS, World, random_truth
from tests.sweeps.test_mixture_search import curved, gentle, shares_of

MODULE = """
import torch
from pytorch_lightning import LightningModule

class Lit(LightningModule):
    def __init__(self, lr: float = 0.1):
        super().__init__()
        self.net = torch.nn.Conv2d(3, 3, 1)
    def training_step(self, batch): ...
    def configure_optimizers(self): ...
"""
TRIAL = {"model": "lit.py:Lit", "steps": STEPS}


@pytest.fixture(autouse=True)
def module(tmp_path):
    (tmp_path / "lit.py").write_text(MODULE)
    with using(Code.gather(["lit.py:Lit"], tmp_path)):
        yield


def test_every_run_is_whole_and_the_plan_gives_the_cost():
    run = World(curved, seed_noise=0.02, scene_noise=0.1).simulator(trial=TRIAL)
    answer = run.recommendation()
    assert not any(each.configuration.settings.branch for each in run.record.configurations.values())
    assert run.search.expenses[0] == (FULL_RUNS, 14, 14 * STEPS)
    assert run.steps == sum(each.steps for each in run.search.expenses) == 15 * STEPS
    assert shares_of(answer) == pytest.approx([0.55, 0.29, 0.16], abs=0.05)
    assert answer.model
    assert answer.scenes == dict.fromkeys("abc", 20)


def test_an_answer_that_is_one_of_the_full_runs_is_not_trained_again():
    run = World(lambda shares: 3 * np.log(shares + 0.1), seed_noise=0.02, scene_noise=0.1).simulator(
        trial=TRIAL
    )
    answer = run.recommendation()
    assert (answer.ratio, answer.decided, run.steps) == ("1:1:1", True, 14 * STEPS)


def test_other_fields_are_chosen_first_and_their_best_run_is_reused():
    space = {"mixture": "simplex", "model.lr": [0.1, 0.2, 0.3]}
    run = World(gentle).simulator(trial=TRIAL, space=space)
    answer = run.recommendation()
    assert run.record.complete
    assert run.steps <= (3 + 13 + 1) * STEPS
    assert answer.params["model.lr"] in space["model.lr"]


def test_the_bound_holds_and_following_the_advice_repeats_every_mixture():
    missed, advised = 0, 0
    for seed in range(12):
        world = World(random_truth(np.random.default_rng(seed), 1), seed, seed_noise=0.5)
        answer = (run := world.simulator(trial=TRIAL)).recommendation()
        missed += world.regret(shares_of(answer), np.full(3, 1 / 3)) > answer.at_risk
        if not advised and "search.confirm=" in answer.to_decide:
            confirm = int(answer.to_decide.partition("search.confirm=")[2].split()[0].rstrip("."))
            advised = run.change(confirm=confirm).recommendation().scenes["a"]
    assert missed <= 1
    assert advised > 20
