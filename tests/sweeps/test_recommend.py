import json
from pathlib import Path

import numpy as np
import pytest

import sweeps
from lightning_modules.jobs.schema import Outcome
from lightning_modules.training import job as training
from sweeps.config.sweep_file import SweepFile

pytestmark = pytest.mark.usefixtures("inline")
MIXTURE = "space: {mixture: simplex}\nsearch: {method: mixture, confirm: 2}"


def curved(job, shares):
    return np.array([6, 3, 1]) * np.log(shares + 0.1)


def from_scratch(shares):
    """What the fit should expect of a full run. A starved source also loses the deviation of its images."""
    return curved(None, shares) - np.arange(3).std() * (1 - 3 * shares).clip(0) ** 4


def test_a_clear_optimum_is_decided_with_its_true_margins(sweep_file, landscape, hazesweep):
    landscape(curved, noise=0.02)
    # Full runs may differ from branches by a share of these 14 dB, so the default tolerance is out of reach.
    sweeps.run(sweep_file(f"{MIXTURE}\nobjective: {{tolerance: 1}}", steps=8))
    answer = json.loads(hazesweep("recommend", "runs/tiny", "--format", "json").out)
    shares = np.array(list(answer["mixture"].values()))
    mixtures = np.random.default_rng(0).dirichlet(np.ones(3), 100_000)
    best = mixtures[from_scratch(mixtures).mean(1).argmax()]
    assert (answer["decided"], shares) == (True, pytest.approx(best, abs=0.04))
    for name, baseline in [
        ("equal", np.full(3, 1 / 3)),
        ("natural", np.full(3, 1 / 3)),
        ("best single", np.eye(3)[0]),
    ]:
        truth, margin = (curved(None, shares) - curved(None, baseline)).mean(), answer["margins"][name]
        assert margin["low"] < truth < margin["high"]
    assert all(
        low <= answer["mixture"][name] + 1e-3 <= high + 2e-3 for name, (low, high) in answer["range"].items()
    )
    assert answer["sources"]["a"]["gain"] > 0 > answer["sources"]["c"]["gain"]
    assert SweepFile(answer["sweep_file"]).sweep.trial.mixture == answer["ratio"]
    assert f"Train on a:b:c at {answer['ratio']}" in hazesweep("recommend", "runs/tiny").out
    assert (0 <= answer["at_risk"] <= 1, answer["scenes"]) == (True, {"a": 3, "b": 3, "c": 3})


@pytest.mark.parametrize("is_bounded", [False, True])
def test_a_baseline_is_called_equal_weights_only_if_it_is(sweep_file, landscape, hazesweep, is_bounded):
    landscape(curved, noise=0.02)
    simplex = "{simplex: {c: {high: 0.2}}}" if is_bounded else "simplex"
    sweeps.run(sweep_file(MIXTURE.replace("simplex", simplex), steps=8))
    answer = sweeps.recommend("runs/tiny")
    assert answer.margins["equal"].ratio == ("2:2:1" if is_bounded else "1:1:1")
    assert ("nearest allowed mixture, 2:2:1" in answer.sentence) == is_bounded
    shown = hazesweep("recommend", "runs/tiny").out
    for text in (answer.sentence, shown, sweeps.report("runs/tiny").path.read_text()):
        assert ("equal weights" in text) != is_bounded
    assert ("natural weights" in shown) != is_bounded
    assert "moved" not in answer.model_dump()["margins"]["equal"]


def test_noise_alone_is_undecided_but_still_gives_a_mixture_and_a_way_on(sweep_file, landscape):
    landscape(lambda job, shares: [20, 20, 20], noise=2)
    sweeps.run(sweep_file(MIXTURE, steps=8))
    answer = sweeps.recommend("runs/tiny")
    assert (answer.decided, sum(answer.mixture.values())) == (False, pytest.approx(1))
    assert answer.sentence.startswith("Train on")
    assert answer.at_risk > answer.tolerance
    assert answer.to_decide


def test_another_objective_is_answered_from_the_fit_with_no_training(sweep_file, landscape):
    landscape(curved, noise=0.01)
    sweeps.run(sweep_file(MIXTURE, steps=8))
    log = Path("runs/tiny/log.jsonl").read_bytes()
    answer = sweeps.recommend("runs/tiny", across="0:1:6")
    assert list(answer.mixture.values()) == pytest.approx([0, 0.3, 0.7], abs=0.05)
    assert (answer.trial, answer.model, answer.margins["best single"].ratio) == (None, None, "0:0:1")
    assert answer.sources["a"].gives_up == pytest.approx(np.ptp(from_scratch(np.eye(3))[:, 0]), rel=0.05)
    assert Path("runs/tiny/log.jsonl").read_bytes() == log


def test_the_mixture_gets_no_credit_for_another_setting(sweep_file, landscape):
    landscape(lambda job, shares: np.full(3, 100 * job.stage.lr + shares[0]), noise=0.01)
    sweeps.run(sweep_file("rows: {x: {mixture: a, lr: 0.2}, y: {lr: 0.1}, z: {lr: 0.2, mixture: 1:1:0}}"))
    answer = sweeps.recommend("runs/tiny")
    assert (answer.ratio, answer.margins["equal"], answer.decided) == ("1:0:0", None, False)
    assert "search.confirm" in answer.to_decide


def test_the_final_sweep_file_trains_the_winner_again(sweep_file):
    stages = [{"steps": 3}, {"mixture": "c"}]
    [best, *_] = sweeps.run(
        sweep_file("space: {stages.0.mixture: [5:1:0, b], loss.mse: [1, 2]}", stages=stages)
    ).rows
    answer = sweeps.recommend("runs/tiny")
    assert answer.mixture["c"] == 0, "it is the first stage's mixture that was swept"
    assert sweeps.train(answer.sweep_file, overrides=["train_on=train"]).rows[0].score == best.score


def test_a_mixture_that_ties_at_its_own_best_rate_is_as_good(sweep_file, landscape):
    landscape(
        lambda job, shares: np.full(3, 20 + 2 * ((job.stage.lr == 0.1) == (shares[0] == 1))), noise=0.05
    )
    sweeps.run(sweep_file("space: {mixture: [a, b], lr: [0.1, 0.2]}\nsearch: {seeds: 3}"))
    answer = sweeps.recommend("runs/tiny")
    assert {answer.ratio, *answer.as_good} == {"1:0:0", "0:1:0"}


@pytest.mark.parametrize(
    ("text", "breaks", "status", "remedy"),
    [
        (
            "space: {mixture: [a, b, c]}\nsearch: {seeds: 3}",
            lambda job: "a" in job.stage.augment,
            "failed",
            "retry what crashed: t001",
        ),
        (MIXTURE, lambda job: job.is_branch and len(job.stage.augment) == 1, "diverged", "Lower `lr`"),
    ],
)
def test_nothing_is_decided_over_trials_that_could_not_run(
    sweep_file, landscape, monkeypatch, text, breaks, status, remedy
):
    landscape(curved, noise=0.01)
    working = training.run_job
    broken = Outcome(status=status, message="broken")
    monkeypatch.setattr(
        training, "run_job", lambda job, *rest: broken if job.stage and breaks(job) else working(job, *rest)
    )
    assert not sweeps.run(sweep_file(text, steps=8)).decided
    answer = sweeps.recommend("runs/tiny")
    assert (answer.decided, remedy in answer.to_decide) == (False, True)
