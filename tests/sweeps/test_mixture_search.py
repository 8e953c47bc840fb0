import numpy as np
import pytest

import sweeps
from data_shards.errors import InputError
from sweeps.analysis.optimum import best_mixture
from sweeps.analysis.response import Response
from sweeps.config.model import Bounds
from sweeps.config.simplex import MixtureRegion, ratio_shares
from sweeps.record.record import read_record
from sweeps.search.branches import design
from tests.sweeps.mixture_worlds import STEPS, World, random_truth

MIXTURE = "space: {mixture: simplex}\nsearch: {method: mixture, confirm: 1}"
EQUAL = np.full(3, 1 / 3)


def curved(shares):
    """Its best mixture is 0.55, 0.29 and 0.16, where the three slopes are equal."""
    return np.array([5, 3, 2]) * np.log(shares + 0.1)


def gentle(shares):
    return curved(shares) / 4


def shares_of(answer):
    return np.array(list(answer.mixture.values()))


def test_two_trunks_their_branches_and_the_answer_cost_five_real_runs(sweep_file, inline):
    board = sweeps.run(sweep_file(f"{MIXTURE}\nobjective: {{across: {{b: 1}}}}", steps=36))
    record, branches = read_record("runs/tiny"), [row for row in board.rows if row.status == "branch"]
    assert sorted(row.params["mixture"] for row in branches) == sorted(design(MixtureRegion("abc")))
    assert all(row.score is None for row in branches)
    # Five sixths of the 216 crops are the trunk's.
    assert next(row for row in branches if row.params["mixture"] == "0:1:0").delivered == {
        "a": 60,
        "b": 96,
        "c": 60,
    }
    assert record.spent.steps == 5 * 36
    answer = sweeps.recommend("runs/tiny")
    assert (answer.runs, answer.model, answer.mixture["b"] > 0.5) == (5, board.rows[0].checkpoint, True)
    assert record.configurations[board.rows[0].number].configuration.settings.stages[0].schedule == "cosine"
    assert sweeps.evaluate(answer.model, "runs/tiny").psnr == pytest.approx(
        np.mean([each["psnr"] for each in board.rows[0].test.values()])
    )


def test_the_middle_branch_goes_on_exactly_as_its_trunk_would(sweep_file, inline):
    rows = sweeps.run(sweep_file(MIXTURE.replace("confirm: 1", "confirm: 0"), steps=12)).rows
    [full] = sweeps.train(sweep_file(steps=12, schedule="final_sixth"), "alone").rows
    assert next(row for row in rows if row.params["mixture"] == "1:1:1").metrics == full.metrics


def test_the_answer_is_the_optimum_on_the_best_of_the_other_settings(sweep_file, inline, landscape):
    landscape(lambda job, shares: curved(shares) - abs(job.stage.lr - 0.2))
    sweeps.run(
        sweep_file("space: {mixture: simplex, lr: [0.1, 0.2, 0.3]}\nsearch: {method: mixture}", steps=12)
    )
    answer = sweeps.recommend("runs/tiny")
    assert shares_of(answer) == pytest.approx([0.55, 0.29, 0.16], abs=0.04)
    assert answer.params == {"mixture": answer.ratio, "lr": 0.2}


@pytest.mark.parametrize(("sources", "runs"), [("ab", 13 / 3), ("abc", 5), ("abcdef", 7)])
def test_the_cost_grows_linearly_with_the_sources_and_is_the_planned_one(sources, runs):
    run = World(random_truth(np.random.default_rng(0), 2, len(sources)), sources=sources).simulator()
    answer = run.recommendation()
    assert run.steps == sum(each.steps for each in run.search.expenses) == round(runs * STEPS)
    assert answer.scenes == dict.fromkeys(sources, 20)


def test_a_larger_budget_is_spent_only_until_the_answer_is_decided():
    steady, unsteady = (
        World(gentle, seed_noise=noise).simulator(search={"steps": 9 * STEPS}) for noise in (0.02, 2)
    )
    assert (steady.recommendation().decided, steady.steps) == (True, 5 * STEPS)
    assert (unsteady.recommendation().decided, unsteady.steps) == (False, 9 * STEPS)


def test_a_full_run_that_contradicts_the_branches_widens_the_bound():
    honest, contradicted = (
        World(gentle, of_full_runs=full).simulator().recommendation()
        for full in (gentle, lambda shares: gentle(shares) - 2)
    )
    assert (honest.decided, honest.notes, contradicted.decided) == (True, [], False)
    assert contradicted.at_risk - honest.at_risk == pytest.approx(2, abs=0.3)
    assert contradicted.margins["equal"].low < 0 < contradicted.margins["equal"].margin
    assert "contradicts the branches" in contradicted.notes[0]


def test_a_source_that_branches_can_do_without_is_not_dropped():
    # The trunk has learned `a`, so a branch loses little without it. A run from scratch loses 6 dB.
    def of_branches(shares):
        return np.array([0.5, 1, 1]) * shares

    def from_scratch(shares):
        return of_branches(shares) - np.array([6, 0, 0]) * np.exp(-shares[0] / 0.04)

    for seed in range(5):
        answer = World(of_branches, seed, of_full_runs=from_scratch).simulator().recommendation()
        lost = World(from_scratch).regret(shares_of(answer), np.full(3, 1 / 3))
        assert lost <= min(0.15, answer.at_risk)


def test_mixtures_added_to_a_finished_search_cost_only_their_branches():
    run = World(curved, seed_noise=0.02, scene_noise=0.1).simulator()
    before = run.recommendation()
    after = run.change(mixtures=["5:3:2", "equal"]).recommendation()
    assert run.steps == 5 * STEPS + 2 * STEPS // 6
    assert (after.model, "5:3:2" in after.as_good) == (before.model, True)


def test_a_mixture_outside_the_bounds_is_refused():
    bounded = {"mixture": {"simplex": {"a": {"high": 0.5}}}}
    with pytest.raises(InputError, match="outside the simplex's bounds"):
        World(curved).simulator(space=bounded, search={"mixtures": ["9:1:1"]})


def test_following_the_advice_decides_the_answer():
    followed = []
    for seed in range(24):
        run = World(random_truth(np.random.default_rng(seed), 1), seed, seed_noise=0.5).simulator()
        if "stops once it is decided" in (advice := run.recommendation().to_decide):
            confirm = int(advice.partition("search.confirm=")[2].split()[0].rstrip("."))
            followed.append(run.change(confirm=confirm).recommendation().decided)
    assert len(followed) >= 4
    assert np.mean(followed) >= 0.75


def test_among_equal_mixtures_no_gain_is_claimed():
    gains = [World(lambda s: 0 * s, seed).simulator().recommendation().margins["equal"] for seed in range(20)]
    assert sum(gain.low > 0 for gain in gains) <= 2
    # Taking the best branch at its face value gains 0.2 dB here.
    assert np.mean([gain.margin for gain in gains]) < 0.07


@pytest.mark.parametrize("method", ["mixture", "random"])
def test_nothing_is_trained_outside_the_bounds(sweep_file, inline, landscape, method):
    landscape(lambda job, shares: shares * [9, 0, 0])
    bounds = "{a: {high: 0.5}, c: [0.1, 0.2]}"
    text = f"space: {{mixture: {{simplex: {bounds}}}}}\nsearch: {{method: {method}}}"
    shares = np.array(
        [ratio_shares(row.params["mixture"]) for row in sweeps.run(sweep_file(text, steps=12)).rows]
    )
    assert shares[:, 0].max() == pytest.approx(0.5, abs=0.02)
    assert (shares[:, 0] <= 0.5).all()
    assert ((shares[:, 2] >= 0.1) & (shares[:, 2] <= 0.2)).all()


@pytest.mark.parametrize("count", [2, 3, 4, 6, 10])
def test_the_design_pins_down_the_response_for_any_number_of_sources(count):
    random = np.random.default_rng(count)
    region = MixtureRegion([f"s{n}" for n in range(count)], {"s0": Bounds(low=0.05)})
    gains, slopes = random.uniform(1, 3, count), random.normal(0, 1, count)

    def truth(shares):
        return np.log(shares + 0.1) @ gains + shares @ slopes

    points = np.array([ratio.split(":") for ratio in design(region)], float)
    points /= points.sum(1, keepdims=True)
    response = Response(points, truth(points))
    best = best_mixture(response.predict, region)
    others = np.array([region.spread(each) for each in random.dirichlet(np.ones(count), 2000)])
    assert len(points) == 2 * count + 1
    assert truth(best) >= truth(others).max() - 0.02


def test_the_best_single_source_is_a_single_source_when_bounds_merge_branches():
    # With `a` at a third or less, its own branch is the middle one. The best branch leaves out `a`.
    world = World(
        lambda shares: np.array([0, 3, 0.5]) * np.log(shares + 0.1), seed_noise=0.01, scene_noise=0.01
    )
    answer = world.simulator(space={"mixture": {"simplex": {"a": {"high": 0.3334}}}}).recommendation()
    assert answer.margins["best single"].ratio == "0:1:0"


def test_the_response_is_an_ordinary_gaussian_process(monkeypatch):
    """With one kernel and one signal size, scikit-learn's process is an independent reference."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    from sweeps.analysis import response

    random = np.random.default_rng(0)
    mixtures, others = random.dirichlet(np.ones(3), 12), random.dirichlet(np.ones(3), 5)
    scores, kernel = curved(mixtures).mean(1) + random.normal(0, 0.2, 12), response.Kernel(0.1, 2)
    monkeypatch.setattr(response, "KERNELS", [kernel])
    monkeypatch.setattr(response, "SIGNAL_TO_NOISE", np.array([10.0]))
    fit = Response(mixtures, scores, noises=[0.04 * np.eye(12)], freedom=1e9)
    gram = kernel(mixtures, mixtures)
    signal = 10 * 0.04 * 11 / (np.trace(gram) - gram.sum() / 12)
    prior = signal * kernels.Matern(2, nu=2.5) + kernels.ConstantKernel(1e6)
    inputs = [np.log1p(each / 0.1) / np.log(11) for each in (mixtures, others)]
    reference = GaussianProcessRegressor(prior, alpha=0.04, optimizer=None).fit(inputs[0], scores)
    mean, covariance = reference.predict(inputs[1], return_cov=True)
    assert fit.predict(others) == pytest.approx(mean, abs=1e-3)
    draws = fit.sample(others, 20_000, random)
    spread = np.sqrt(covariance[0, 0] + np.diag(covariance)[1:] - 2 * covariance[0, 1:])
    assert (draws[:, 1:] - draws[:, :1]).std(0) == pytest.approx(spread, rel=0.03)
