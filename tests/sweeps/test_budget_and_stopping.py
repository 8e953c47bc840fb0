import json

import pytest
from optuna.trial import TrialState

import sweeps
from data_shards.common.progress import silent
from lightning_modules.training import supervisor as supervision
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from sweeps.record.record import read_record

pytestmark = pytest.mark.usefixtures("inline")
RATES = "space: {lr: [3e-3, 2e-3, 1e-3, 1e-8, 4e-3, 1e-9]}"
RANGE = "space: {lr: {low: 1e-7, high: 1e-2, log: true}}"


def test_a_grid_trains_in_full_unless_asked_and_pausing_changes_no_score(sweep_file):
    whole = sweeps.run(sweep_file(RATES, steps=16), "whole").rows
    halved = sweeps.run(sweep_file(RATES, steps=16), "halved", ["search.early_stopping=true"]).rows
    assert {row.status for row in whole} == {"finished"}
    finished = [(row.trial, row.score) for row in halved if row.status == "finished"]
    assert finished[:3] == [(row.trial, row.score) for row in whole[:3]]
    hopeless = [row for row in halved if row.params["lr"] < 1e-7]
    assert [(row.status, row.score, sum(row.delivered.values())) for row in hopeless] == [
        ("pruned", None, 24)
    ] * 2


def test_optuna_is_told_which_trials_were_pruned_and_where_also_after_a_restart(sweep_file):
    path = sweep_file(f"{RANGE}\nsearch: {{trials: 10}}", steps=8)
    sweeps.run(path, "whole")
    sweeps.run(path, overrides=["search.trials=5"])
    statuses = {row.trial: row.status for row in sweeps.run(path).rows}
    assert statuses == {row.trial: row.status for row in sweeps.leaderboard("whole").rows}
    search = make_plan(SweepFile(path), None, silent).search
    pruned = [trial for trial in search.history(read_record("runs/tiny")) if trial.state == TrialState.PRUNED]
    assert len(pruned) == list(statuses.values()).count("pruned") > 0
    assert {trial.last_step for trial in pruned} <= {2, 4}


def test_finalists_get_fresh_seeds_and_only_then_test_scores(sweep_file):
    rows = sweeps.run(sweep_file(f"{RATES}\nsearch: {{confirm: 2}}", steps=10)).rows
    finalists = [row for row in rows if row.finalist]
    assert rows[: len(finalists)] == finalists
    assert len(finalists) in (2, 3)
    assert all(row.seeds == [0, 1000, 1001] and set(row.test) == set("abc") for row in finalists)
    assert all(row.seeds == [0] and not row.test for row in rows[len(finalists) :])
    assert all(sum(row.delivered.values()) == 60 for row in rows)
    roles = [
        json.loads(line).get("role") for line in read_record("runs/tiny").folder.joinpath("log.jsonl").open()
    ]
    assert "confirm" not in roles[roles.index("test") :]
    [tested, *_] = read_record("runs/tiny").test_results(int(rows[0].trial[1:])).values()
    assert len(tested.scores["a"]["psnr"]) == 2


@pytest.mark.parametrize(("rates", "decided"), [("[0.01, 1e-9]", True), ("[1e-9, 0.01, 0.010001]", False)])
def test_a_winner_is_claimed_only_outside_the_noise(sweep_file, rates, decided):
    board = sweeps.run(
        sweep_file(f"space: {{lr: {rates}}}\nsearch: {{confirm: 3}}", steps=30, mixture="a"),
        overrides=["objective.across={a: 1}", "sources.a.val=6"],
    )
    assert board.decided == decided, board.verdict


def test_a_cap_on_steps_holds_across_a_kill_and_leaves_room_to_confirm(sweep_file, monkeypatch):
    monkeypatch.setattr(supervision, "REPORT_SECONDS", 0)
    path = sweep_file(f"{RANGE}\nsearch: {{steps: 120, confirm: 1}}", steps=12)

    def interrupt(activity, done, total):
        if activity == "t002" and done == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweeps.run(path, progress=interrupt)
    assert read_record("runs/tiny").spent.steps == 22
    board, record = sweeps.run(path), read_record("runs/tiny")
    assert 120 - 24 < record.spent.steps <= 120
    assert (record.complete, board.rows[0].seeds) == (True, [0, 1000])


def test_a_cap_on_hours_pauses_the_sweep_and_a_larger_one_continues_it_exactly(sweep_file):
    path = sweep_file("space: {mixture: [a, b]}", steps=400)
    expected = sweeps.run(path, "whole").rows
    hours = read_record("whole").spent.device_seconds / 3600 / 4
    assert not sweeps.run(path, overrides=[f"search.gpu_hours={hours}"]).decided
    record = read_record("runs/tiny")
    assert (record.complete, 0 < record.spent.steps < 800) == (False, True)
    assert [row.score for row in sweeps.run(path).rows] == [row.score for row in expected]
    assert read_record("runs/tiny").spent.steps == 800


def test_check_itemises_the_plan_and_refuses_one_that_cannot_fit(sweep_file, hazesweep):
    path = sweep_file("space: {mixture: simplex}\nsearch: {method: mixture, confirm: 2}", steps=120)
    checked = sweeps.check(path)
    assert [(item["runs"], item["steps"]) for item in checked.expenses] == [
        (14, 480),
        (7, 240),
        (1, 120),
    ]
    for cap, said in [("steps=359", "at least 360 steps"), ("gpu_hours=1e-6", "GPU-hours at the speed")]:
        result = hazesweep("check", path, "--set", f"search.{cap}")
        assert (result.status, said in result.err) == (2, True), result.err
    grid = sweeps.check(sweep_file("space: {lr: [0.1, 0.2, 0.3]}\nsearch: {confirm: 2}"))
    assert 0.5 < grid.resolvable_margin < 2
