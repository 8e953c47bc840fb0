"""Confirmation on other folds: which rows are repeated, and what the leaderboard makes of the repeats."""

import numpy as np
import pytest
from scipy import stats

import sweeps
from benchmarks.certainty import Sweep, folded_header, followed_advice, rates
from lightning_modules.jobs.schema import Outcome
from sweeps.analysis.certainty import gaps_to_first
from sweeps.analysis.contenders import gaps, line_up
from sweeps.analysis.leaderboard import rank
from sweeps.analysis.repeats import runs_spent
from sweeps.analysis.verdict import verdict
from sweeps.config.configuration import Configuration, Settings
from sweeps.config.model import Objective
from sweeps.record import entries
from sweeps.record.record import read_record
from sweeps.search.finalists import choose_finalists, confirm_and_test
from tests.sweeps.simulated_runs import SimulatedRun


def sweep_of(levels, seed_noise=0.175, easier=0, seed=0, folds=5):
    """Ten scenes a fold. Every scene outside fold 0 is `easier` by that many dB."""
    sweep = Sweep(folded_header(10, folds), levels, seed_noise, np.random.default_rng(seed))
    sweep.truth[:, 10:] += easier
    return sweep


def gap_over(folds, scores):
    """`scores` is an array of two rows x seeds x 6 scenes, and `folds` gives each seed's fold."""
    header = folded_header(6, 3)
    rows = [{seed: {"a": {"psnr": list(each)}} for seed, each in enumerate(row)} for row in scores]
    return gaps_to_first(header, rows, headers=dict(enumerate(map(header.on_fold, folds))))[1]


def test_with_fresh_scenes_and_noisy_seeds_the_interval_is_the_paired_t_interval_over_seeds():
    random = np.random.default_rng(0)
    scores = random.normal(20, 2, (2, 3, 1)) + random.normal(0, 0.1, (2, 3, 6))
    gap = gap_over([0, 1, 2], scores)
    assert (gap.low, gap.high) == pytest.approx(tuple(stats.ttest_rel(*scores.mean(2)).confidence_interval()))


def test_a_scene_counts_once_however_many_seeds_score_it():
    scores = np.random.default_rng(1).normal(20, 1, (2, 2, 6))
    differences = scores[0] - scores[1]
    expected = np.sqrt(differences.var(1, ddof=1).mean() / 12)
    assert gap_over([0, 1], scores).scene_error == pytest.approx(expected)
    assert gap_over([0, 1] * 4, np.tile(scores, (1, 4, 1))).scene_error == pytest.approx(expected)


@pytest.mark.parametrize("confirm", [2, 8])
def test_easier_folds_change_no_score_order_or_interval(confirm):
    plain, easy = (sweep_of([0] * 6, easier=easier).confirm(confirm) for easier in (0, 7))
    assert [row.trial for row in easy.rows] == [row.trial for row in plain.rows]
    for one, other in zip(plain.rows, easy.rows, strict=True):
        assert (other.score, other.metrics["a"]["psnr"]) == pytest.approx((one.score, one.score))
    assert easy.at_risk == pytest.approx(plain.at_risk)


def test_a_finalist_shows_the_level_of_fold_0_plus_its_paired_differences():
    sweep = sweep_of([0] * 6, easier=3)
    finalists = [row for row in sweep.confirm(2).rows if row.finalist]
    jobs = [[f"{row.number} {seed}" for seed in range(3)] for row in finalists]
    raw = np.array([[np.mean(sweep.record.outcomes[job].scores["a"]["psnr"]) for job in row] for row in jobs])
    assert [row.score for row in finalists] == pytest.approx(raw[:, 0].mean() + (raw - raw.mean(0)).mean(1))
    assert sweep.record.folds == {0: 0, 1: 1, 2: 2}


def test_runs_are_paired_only_where_both_the_seed_and_the_scenes_are_the_same():
    folded, fixed = sweep_of([0, 0], easier=7), sweep_of([0, 0], folds=1, seed=1)
    alone = {row.score for sweep in (folded, fixed) for row in sweep.confirm(2).rows}
    for entry in fixed.record.configurations.values():
        entry.key = f"other {entry.number}"
    rows = rank(folded.record, fixed.record).rows
    assert sorted(row.score for row in rows) == pytest.approx(sorted(alone))
    assert sorted(row.gap.seeds for row in rows[1:]) == [1, 1, 3]


@pytest.mark.parametrize("lead", [-5, 5])
def test_an_added_model_is_compared_on_fold_0_only(lead):
    sweep = sweep_of([0, 0], easier=7)
    sweep.confirm(2)
    record, added = (
        sweep.record,
        Configuration(origin="external", settings=Settings(model={"name": "simulated"}, stages=[])),
    )
    first = [np.array(record.outcomes[f"{number} 0"].scores["a"]["psnr"]) for number in (0, 1)]
    outcome = Outcome(status="finished", scores={"a": {"psnr": list(first[0] + lead)}})
    record.apply(entries.ConfigurationEntry(number=2, key="added", label="added", configuration=added))
    record.apply(entries.Trial(number=2, seed=0, jobs=["added"]))
    record.apply(entries.Ended(job="added", time=0, outcome=outcome))
    rows = rank(record).rows
    other = rows[1] if lead > 0 else rows[2]
    trained = first[other.number if lead > 0 else rows[0].number]
    assert rows[0 if lead > 0 else 2].trial == "added"
    assert (other.gap.seeds, other.gap.behind) == (1, pytest.approx(abs((first[0] + lead - trained).mean())))


def test_repeats_stop_early_for_a_clear_leader():
    sweep = sweep_of([3, 0, 0, 0])
    board = sweep.confirm(16)
    assert (board.decided, board.at_risk, board.advice, runs_spent(sweep.record)) == (True, 0, "", 4)


def test_repeats_go_only_to_rows_that_could_still_win_and_keep_to_the_planned_cost():
    sweep = sweep_of([0] * 6 + [-5] * 6)
    repeated = [row.number for row in sweep.confirm(6).rows if row.finalist]
    assert (len(repeated) > 3, max(repeated) < 6, runs_spent(sweep.record) <= 18) == (True, True, True)
    assert len(sweep.record.finalists.numbers) == 3


def test_at_risk_covers_the_distance_to_the_best_row():
    assert rates(5, 0.3, 100).covered >= 0.95


def test_luck_takes_away_most_of_a_lead_among_equal_rows():
    boards = (sweep_of([0] * 7, seed=seed).confirm(2) for seed in range(40))
    gaps = [row.gap for board in boards for row in board.rows[1:]]
    assert np.mean([gap.behind - gap.luck for gap in gaps]) < np.mean([gap.behind for gap in gaps]) / 2


def test_following_the_advice_mostly_works_and_costs_no_more_than_it_said():
    worked, runs, quoted = np.array(followed_advice(5, 15)).T
    assert (len(worked) > 5, worked.mean() >= 0.75, all(runs <= quoted)) == (True, True, True)


def test_under_another_objective_the_finalists_do_not_stay_ahead(tmp_path):
    run = SimulatedRun(tmp_path / "r", "ab").add("x", [20, 20]).add("y", [19, 19]).add("z", [10, 25])
    record = read_record(run.confirm({"x": 20, "y": 19}).write())
    record.header.objective = Objective(across={"b": 1})
    board = rank(record)
    assert ([row.trial for row in board.rows], board.at_risk) == (["z", "x", "y"], 0)


def test_near_identical_mixtures_are_not_rivals(tmp_path):
    run = SimulatedRun(tmp_path / "r", "ab")
    for label, level, mixture in [("x", 20.01, [50, 50]), ("twin", 20, [51, 49]), ("far", 15, [9, 1])]:
        run.add(label, level, mixture=mixture)
    folder = run.confirm({"x": 20.01, "far": 15}).write()
    board = sweeps.leaderboard(folder)
    assert choose_finalists(read_record(folder)) == [1, 3]
    assert (board.decided, board.at_risk, board.advice) == (False, 0, "")


def test_a_finished_run_of_format_1_keeps_its_plain_means_and_needs_nothing_more(tmp_path):
    run = SimulatedRun(tmp_path / "r").add("x", 20, noise=3).add("y", 20, noise=3).add("z", 20, noise=3)
    record = read_record(run.confirm({"x": 23, "y": 20, "z": 17}, seeds=[1000, 1001, 1002]).write())
    assert [row.score for row in rank(record).rows] == pytest.approx([22.25, 20, 17.75])
    assert list(confirm_and_test(record, [1000, 1001, 1002])) == []


def test_a_tie_names_the_settings_the_margin_the_bound_and_the_next_step():
    sweep = sweep_of([0, 0, 0], seed=3)
    for number, entry in sweep.record.configurations.items():
        entry.configuration.params = {"lr": 10.0**-number}
    board = sweep.confirm(2)
    leader, second = board.rows[:2]
    parts = [f"(lr {row.params['lr']:g})" for row in (leader, second)]
    parts += [f"margin of {second.gap.behind:.2g}", f"at most {board.at_risk:.2g}", board.advice]
    assert [part for part in parts if part not in board.verdict] == []
    assert "--set search.confirm=" in board.advice


def test_a_verdict_explains_pruned_rows_and_sends_a_mixture_search_to_recommend(tmp_path):
    record = read_record(SimulatedRun(tmp_path / "r").add("x", 20).add("y", 20).add("z", 9).write())
    *ranked, last = line_up([record])[0]
    behind = gaps(record.header, ranked)
    for status, said in [
        ("pruned", "Pruned configurations (1) were stopped early"),
        ("branch", "hazesweep recommend"),
    ]:
        last.status = status
        assert said in verdict(ranked, [last], behind, False, [], None, "")[1]
