"""What the report's plots and the W&B mirror claim, against the simulated truth."""

import re

import numpy as np
import pytest
from skimage.measure import points_in_poly

from sweeps.analysis.leaderboard import rank
from sweeps.analysis.peers import Peers
from sweeps.analysis.recommending import recommend_run
from sweeps.config.simplex import ratio_shares
from sweeps.record.record import read_record
from sweeps.reporting.curves import learning_curves
from sweeps.reporting.effects import setting_effects
from sweeps.reporting.importance import clear_effects
from sweeps.reporting.mixtures import mixture_plots
from sweeps.reporting.ternary import CORNERS
from sweeps.tracking.snapshots import summary_snapshot, trial_snapshot
from tests.sweeps.simulated_runs import SimulatedRun
from tests.sweeps.simulated_sweeps import MIXTURE, TPE, by_lr, by_mixture, simulated_sweep


def true_gain(ratio):
    return np.mean([3, 2, 1] * (np.log(ratio_shares(ratio) + 0.1) - np.log(1 / 3 + 0.1)))


def plots_of(run):
    peers = Peers(read_record(run))
    answer = recommend_run(peers)
    return mixture_plots(peers, rank(peers.record), answer), answer, peers


def effects_of(run):
    record = read_record(run)
    return setting_effects(record, rank(record))


@pytest.fixture(scope="module")
def mixture_run(tmp_path_factory):
    return simulated_sweep(tmp_path_factory.mktemp("mixture") / "run", MIXTURE, by_mixture, noise=0.01)


@pytest.fixture(scope="module")
def tpe_run(tmp_path_factory):
    sweep = TPE | {"search": {"trials": 24}}
    return simulated_sweep(tmp_path_factory.mktemp("tpe") / "run", sweep, by_lr, noise=0.02)


def test_branches_are_paired_within_a_repeat_that_is_half_done(tmp_path):
    plots, *_ = plots_of(simulated_sweep(tmp_path / "run", MIXTURE, by_mixture, jobs=12, noise=0.01))
    assert {len(each.values) for _, each in plots.branches} == {1, 2}
    for ratio, each in plots.branches:
        assert each.values == pytest.approx([true_gain(ratio)] * len(each.values), abs=0.03)


def test_the_region_holds_the_mixtures_that_are_as_good_and_the_legend_holds_the_answer(mixture_run):
    plots, answer, peers = plots_of(mixture_run)
    shares = np.vstack([ratio_shares(answer.ratio), np.random.default_rng(0).dirichlet([1, 1, 1], 500)])
    expected = peers.estimate.predict(shares)
    outline = np.array(re.findall(r"[-\d.]+", plots.map.as_good), float).reshape(-1, 2)
    is_inside = points_in_poly(shares @ CORNERS, outline)
    assert np.mean(is_inside == (expected >= expected[0] - answer.as_good_within)) > 0.98
    assert 0.05 < is_inside.mean() < 0.9
    assert plots.map.legend.best >= answer.margins["equal"].margin


def test_the_band_of_two_sources_is_the_answers_range(tmp_path):
    sweep = MIXTURE | {"sources": dict.fromkeys("ab", "")}
    plots, answer, _ = plots_of(simulated_sweep(tmp_path / "run", sweep, by_mixture))
    [band] = plots.charts[0].bands
    assert np.divide(band, 100) == pytest.approx(answer.range["a"], abs=0.02)


def test_wandb_never_gives_scores_on_other_scenes_the_same_key(mixture_run):
    record = read_record(mixture_run)
    trials = [trial for each in record.trials.values() for trial in each.values()]
    snapshots = [trial_snapshot(record, trial) for trial in trials]
    assert [each.config["trial"].split()[-1] for each in snapshots if "score" in each.summary] == ["answer"]
    assert ["a/psnr" in each.history[-1] for each in snapshots] == [trial.fold == 0 for trial in trials]
    summary = summary_snapshot(record, with_winner=False)
    assert summary.summary["verdict"].startswith("Train on a:b:c")
    branches = [row for row in summary.leaderboard if row["status"] == "branch"]
    assert [row["gain_over_equal"] for row in branches] == pytest.approx(
        [true_gain(row["params/mixture"]) for row in branches], abs=0.03
    )


def test_the_leader_has_the_first_curve_on_the_searchs_own_scenes(tpe_run):
    record = read_record(tpe_run)
    board = rank(record)
    curves = learning_curves(record, board, board.rows[0])
    assert board.rows[0].finalist
    assert curves.key[0] == ("series0", board.rows[0].trial)
    steps, scores = np.array(curves.charts[0].lines[0].points).T
    assert steps.tolist() == list(range(10, 121, 10))
    assert scores == pytest.approx(21 - 4 * (1 - steps / 120) ** 3, abs=0.15)


def test_no_other_row_takes_the_colour_of_a_leader_without_a_curve(tmp_path):
    record = read_record(SimulatedRun(tmp_path / "run").add("x", 22).add("y", 20, halfway=[19] * 3).write())
    board = rank(record)
    assert learning_curves(record, board, board.rows[0]).key == [("series1", "y")]


def test_pruned_trials_are_drawn_where_they_would_have_ended(tpe_run):
    lr, ssim = effects_of(tpe_run).settings
    assert (lr.path, lr.matters, lr.chart.is_log, ssim.matters, ssim.chart.is_log) == (
        "lr",
        True,
        True,
        False,
        False,
    )
    assert lr.importance > 0.7
    pruned = [dot for dot in lr.chart.dots if dot.style == "pruned"]
    assert len(pruned) > 5
    assert [dot.y for dot in pruned] == pytest.approx(
        [21 - 0.4 * (dot.x + 3) ** 2 for dot in pruned], abs=0.06
    )


@pytest.mark.parametrize("trials", [8, 20])
def test_a_setting_without_effect_is_seldom_said_to_matter(trials):
    random, found = np.random.default_rng(0), []
    for _ in range(200):
        lr, other = random.uniform(-2, 2, (2, trials))
        scores = 20 - 0.4 * lr**2 + random.normal(0, 0.08, trials)
        found.append(clear_effects({"lr": lr.tolist(), "other": other.tolist()}, scores))
    assert np.mean(["other" in each for each in found]) <= 0.05
    assert np.mean(["lr" in each for each in found]) >= 0.9


def test_settings_that_only_changed_together_cannot_be_told_apart(tmp_path):
    run = SimulatedRun(tmp_path / "run")
    for index in range(12):
        run.add(f"t{index}", 20 + index % 2 + index / 2, params={"a": index % 2, "b": index % 2, "c": index})
    assert {each.path for each in effects_of(run.write()).settings if not each.matters} == {"a", "b"}


def test_a_grid_of_two_agrees_with_its_verdict_and_marks_what_diverged(tmp_path):
    run = SimulatedRun(tmp_path / "run")
    for grid, level in {"1x1": 20, "3x3": 22, "9x9": None}.items():
        run.add(grid, level, [0, 1], params={"grid": grid, "crop": 64})
    [effect] = effects_of(run.write()).settings
    assert effect.matters
    assert [(each.name, each.dots[0].style) for each in effect.levels] == [
        ("3x3", "leader"),
        ("1x1", "run"),
        ("9x9", "diverged"),
    ]
