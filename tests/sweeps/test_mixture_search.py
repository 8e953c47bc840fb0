import numpy as np
import pytest

import sweeps
from sweeps.analysis.response import Response, best_mixture, shares_of
from sweeps.config.model import Bounds
from sweeps.config.simplex import MixtureRegion
from sweeps.record.record import read_record
from sweeps.search.branches import design

pytestmark = pytest.mark.usefixtures("inline")
MIXTURE = "space: {mixture: simplex}\nsearch: {method: mixture}"


def by_role(folder="runs/tiny"):
    rows = read_record(folder).configurations.values()
    return {role: row.configuration for row in rows for role in row.configuration.reasons}


def test_branches_cost_a_quarter_each_and_are_never_ranked(sweep_file):
    board = sweeps.run(sweep_file(f"{MIXTURE}\nobjective: {{across: {{b: 1}}}}", steps=40))
    record = read_record("runs/tiny")
    branches = [row for row in board.rows if row.status == "branch"]
    assert sorted(row.params["mixture"] for row in branches) == [
        "0:0:1",
        "0:1:0",
        "0:1:1",
        "1:0:0",
        "1:0:1",
        "1:1:0",
        "1:1:1",
    ]
    assert all(row.score is None for row in branches)
    assert next(row for row in branches if row.params["mixture"] == "0:1:0").delivered == {
        "a": 60,
        "b": 120,
        "c": 60,
    }
    assert record.spent.steps == 30 + 7 * 10 + 40 * (len(board.rows) - 7)
    assert by_role()["best single"].params == {"mixture": "0:1:0"}
    assert by_role()["equal"] == by_role()["natural"], "the sources are of one size"
    assert shares_of(by_role()["proposal"].settings, list("abc"))[1] > 0.5


def test_the_middle_branch_goes_on_exactly_as_its_trunk_would(sweep_file):
    rows = sweeps.run(sweep_file(MIXTURE, steps=8, schedule="final_quarter")).rows
    middle, full = (
        [row for row in rows if row.params["mixture"] == "1:1:1" and row.status == status]
        for status in ("branch", "finished")
    )
    assert middle[0].metrics == full[0].metrics


def test_the_proposal_is_the_optimum_and_baselines_take_the_winners_other_settings(sweep_file, landscape):
    landscape(lambda job, shares: np.array([6, 3, 1]) * np.log(shares + 0.1) - abs(job.stage.lr - 0.2))
    sweeps.run(
        sweep_file("space: {mixture: simplex, lr: [0.1, 0.2, 0.3]}\nsearch: {method: mixture}", steps=8)
    )
    # Where the slopes of 6 log(a + 0.1) + 3 log(b + 0.1) + log(c + 0.1) are equal.
    assert shares_of(by_role()["proposal"].settings, list("abc")) == pytest.approx(
        [0.68, 0.29, 0.03], abs=0.04
    )
    assert {role: each.params["lr"] for role, each in by_role().items()} == dict.fromkeys(
        ["equal", "natural", "best single", "proposal"], 0.2
    )


def test_full_runs_that_contradict_the_fit_are_reported_and_the_search_goes_on(
    sweep_file, landscape, hazesweep
):
    landscape(lambda job, shares: np.array([6, 1, 1] if job.is_branch else [1, 4, 4]) * np.log(shares + 0.1))
    result = hazesweep("run", sweep_file(MIXTURE, steps=8))
    assert "contradict the fit" in result.err
    assert (
        shares_of(by_role()["refitted"].settings, list("abc"))[0]
        < shares_of(by_role()["proposal"].settings, list("abc"))[0]
    )
    rows = len(read_record("runs/tiny").configurations)
    sweeps.run(sweep_file(MIXTURE, steps=8))
    assert len(read_record("runs/tiny").configurations) == rows <= 7 + 3 + 2


@pytest.mark.parametrize("method", ["mixture", "random"])
def test_nothing_is_trained_outside_the_bounds(sweep_file, landscape, method):
    landscape(lambda job, shares: shares * [9, 0, 0])
    bounds = "{a: {high: 0.5}, c: [0.1, 0.2]}"
    sweeps.run(
        sweep_file(f"space: {{mixture: {{simplex: {bounds}}}}}\nsearch: {{method: {method}}}", steps=8)
    )
    shares = np.array(
        [
            shares_of(row.configuration.settings, list("abc"))
            for row in read_record("runs/tiny").configurations.values()
        ]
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
    response = Response(points, truth(points)[:, None])
    best = best_mixture(lambda shares: response.predict(shares)[:, 0], region)
    others = np.array([region.spread(each) for each in random.dirichlet(np.ones(count), 2000)])
    assert len(points) == 2 * count + 1
    assert truth(best) >= truth(others).max() - 0.02


def test_the_best_single_source_is_a_single_source_when_bounds_merge_branches(sweep_file, landscape):
    # With `a` at a third or less, its own branch is the middle one. The best branch leaves out `a`.
    landscape(lambda job, shares: np.array([0, 3, 2]) * np.log(shares + 0.1))
    bounded = "space: {mixture: {simplex: {a: {high: 0.3334}}}}\nsearch: {method: mixture}"
    rows = sweeps.run(sweep_file(bounded, steps=8)).rows
    singles = ["1:1:1", "0:1:0", "0:0:1"]
    branches = {row.params["mixture"]: row for row in rows if row.status == "branch"}
    assert len(branches) < 7
    best = max(singles, key=lambda ratio: sum(each["psnr"] for each in branches[ratio].metrics.values()))
    assert by_role()["best single"].params == {"mixture": best}
