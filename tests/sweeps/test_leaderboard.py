import csv
import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.cells import cell_len

import sweeps
from data_shards.errors import InputError
from sweeps.analysis.leaderboard import pareto_front
from sweeps.record.record import read_record
from sweeps.record.writer import locked
from tests.sweeps.simulated_runs import SimulatedRun

HOSTILE = ["=1+cmd|'/c calc'!A1", "[x] 50% a_b & $c$ #{d} ~^\\e", "<b>*bold*</b> `z` 雾霾"]


def hostile_run(folder):
    run = SimulatedRun(folder, sources=["@a|", "b_&"])
    for index, name in enumerate(HOSTILE):
        run.add(name, 20 - index, params={"weights": "-x\x1b[2J\ny", "lr": -0.5})
    return run.write()


def test_json_is_a_list_best_first_with_the_promised_keys(tmp_path, hazesweep):
    run = SimulatedRun(tmp_path / "r").add("low", 15).add("lost", None).add("high", [20, 21, 25]).write()
    rows = json.loads(hazesweep("leaderboard", run, "--format", "json").out)
    assert [(row["trial"], row["rank"]) for row in rows] == [("high", 1), ("low", 2), ("lost", None)]
    assert rows[0].keys() >= {"trial", "status", "params", "score", "metrics", "delivered"}
    assert (rows[0]["score"], rows[0]["metrics"]["c"]["psnr"]) == pytest.approx((22, 25))


def test_ties_are_shown_as_ties_and_finalists_with_their_seeds(tmp_path, hazesweep):
    run = (
        SimulatedRun(tmp_path / "r").add("x", 20.01).add("y", 20).add("z", 15).confirm({"x": 20.01, "y": 20})
    )
    board = sweeps.leaderboard(run.write())
    assert [(row.tied, row.finalist, len(row.seeds)) for row in board.rows] == [
        (True, True, 3),
        (True, True, 3),
        (False, False, 1),
    ]
    lines = [line.split()[:3] for line in hazesweep("leaderboard", board.folder).out.splitlines()]
    assert all(each in lines for each in (["=1", "x", "*P"], ["=1", "y", "*"], ["3", "z", "15.00"]))
    assert ["hazy", "input", "10.00"] in lines


@pytest.mark.parametrize("sources", [1, 2, 3, 6])
def test_the_pareto_front_is_what_comparing_every_pair_gives(sources):
    scores = np.random.default_rng(sources).integers(0, 5, (80, sources)).astype(float)
    beaten = ((scores[:, None] >= scores).all(2) & (scores[:, None] > scores).any(2)).any(0)
    assert pareto_front(scores) == set(np.flatnonzero(~beaten))


def test_a_lower_is_better_metric_turns_the_order_and_the_front(tmp_path):
    run = SimulatedRun(tmp_path / "r", "ab", higher_is_better=False)
    board = sweeps.leaderboard(run.add("poor", [9, 9]).add("good", [3, 5]).add("special", [8, 4]).write())
    assert [(row.trial, row.pareto) for row in board.rows] == [
        ("good", True),
        ("special", True),
        ("poor", False),
    ]
    assert board.rows[1].gap.behind == pytest.approx(2)


def test_finalists_outrank_their_own_run_but_not_another_or_an_added_row(tmp_path):
    one = SimulatedRun(tmp_path / "one").add("x", 21).add("y", 20).add("z", 19).confirm({"x": 15, "y": 14})
    one.add("added", 30, stages=0, origin="external")
    board = sweeps.leaderboard(one.write(), SimulatedRun(tmp_path / "two").add("w", 18).write())
    assert [row.trial for row in board.rows] == ["one/added", "two/w", "one/x", "one/y", "one/z"]
    assert board.rows[2].gap.behind == pytest.approx(30 - 17)


def test_one_configuration_in_two_runs_is_one_row_with_the_seeds_of_both(tmp_path):
    one = SimulatedRun(tmp_path / "a/run").add("x", 20, seeds=[0, 1]).add("y", 15, seeds=[0, 1]).write()
    two = SimulatedRun(tmp_path / "b/run").add("x", 20, seeds=[1, 2]).write()
    board = sweeps.leaderboard(one, two, str(one))
    assert [(row.trial, row.seeds) for row in board.rows] == [
        (f"{one}/x = {two}/x", [0, 1, 2]),
        (f"{one}/y", [0, 1]),
    ]
    assert (board.decided, board.rows[0].seconds) == (True, 3 * 70)


def test_rows_that_share_no_seed_get_no_interval_and_no_winner(tmp_path):
    one = SimulatedRun(tmp_path / "one").add("x", 20, seeds=[0, 1]).add("y", 18, seeds=[0, 1]).write()
    board = sweeps.leaderboard(one, SimulatedRun(tmp_path / "two").add("z", 15, seeds=[5, 6]).write())
    assert [row.gap.low is None for row in board.rows[1:]] == [False, True]
    assert board.rows[2].gap.behind == pytest.approx(5)
    assert (board.decided, "shares no seed with two/z" in board.verdict) == (False, True)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"checksum": "other"}, "images or splits of a differ"),
        ({"sources": "ab"}, "the other on a, b"),
        ({"across": "worst"}, "worst source"),
        ({"higher_is_better": False}, "ciede2000"),
        ({"resize": 256}, "none and 256"),
    ],
)
def test_unlike_runs_are_not_ranked_together(tmp_path, hazesweep, change, named):
    one, two = SimulatedRun(tmp_path / "one"), SimulatedRun(tmp_path / "two", **change)
    result = hazesweep("leaderboard", one.add("x", 20).write(), two.add("y", 21).write())
    assert (result.status, result.out, named in result.err) == (2, "", True)


def test_one_objective_written_in_two_ways_is_ranked_together(tmp_path):
    two = SimulatedRun(tmp_path / "two", sources="cba", across={"a": 2, "b": 2, "c": 2}).add(
        "y", [24, 21, 21]
    )
    board = sweeps.leaderboard(SimulatedRun(tmp_path / "one").add("x", 20).write(), two.write())
    assert (board.rows[0].score, board.rows[0].metrics["c"]["psnr"]) == pytest.approx((22, 24))


def test_csv_holds_no_formula_and_keeps_numbers(tmp_path, hazesweep):
    text = hazesweep("leaderboard", hostile_run(tmp_path / "r"), "--format", "csv").out
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["trial"] for row in rows] == [f"'{HOSTILE[0]}", *HOSTILE[1:], "hazy input"]
    assert (rows[0]["params.weights"][:3], float(rows[0]["params.lr"])) == ("'-x", -0.5)
    assert [float(row["'@a|.psnr"]) for row in rows] == pytest.approx([20, 19, 18, 10])


@pytest.fixture
def terminal(monkeypatch):
    def open_at(width):
        monkeypatch.setattr(shutil, "get_terminal_size", lambda: os.terminal_size((width, 24)))
        monkeypatch.setattr(type(sys.stdout), "isatty", lambda self: self is sys.stdout)

    return open_at


def test_a_mixture_search_on_three_sources_loses_no_column_at_80(tmp_path, hazesweep, terminal):
    run = SimulatedRun(tmp_path / "r", ["its_indoor", "nh_haze_2021", "dense_haze"])
    run.add("t011 best single", [21, 22, 26], [0, 1], [10, 0, 0]).add("t001 equal", 20, [0, 1], [1, 1, 1])
    terminal(80)
    text = hazesweep("leaderboard", run.write()).out
    assert "1 t011 best single P 10:0:0 23.00 21.00 22.00 26.00 2 2 min" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("width", [60, 80, 120])
def test_the_table_fits_the_terminal_and_says_what_it_left_out(tmp_path, hazesweep, terminal, width):
    run = SimulatedRun(tmp_path / "r", [f"source_{n}" for n in range(10)])
    for index in range(60):
        run.add(f"{HOSTILE[index % 3]} {index}", 20 + index, params={"weights": "\x1b[2J" + "long/" * 9})
    terminal(width)
    text = hazesweep("leaderboard", run.write()).out
    assert max(map(cell_len, text.split("No room")[0].splitlines())) <= width
    assert all(each in text for each in ("79.00", "10 more row(s)", "No room for"))
    assert "\x1b" not in text
    assert "20.00" in hazesweep("leaderboard", run.folder, "--top", 0).out


@pytest.mark.usefixtures("inline")
def test_the_test_split_scores_every_row_keeps_the_order_and_is_recorded(sweep_file, hazesweep):
    path = sweep_file("space: {lr: [1e-6, 0.01, 0.003]}")
    before = sweeps.run(path)
    assert not read_record("runs/tiny").test_is_open
    with locked(Path("runs/tiny")), pytest.raises(InputError, match="another hazesweep"):
        sweeps.leaderboard("runs/tiny", split="test")
    board = sweeps.leaderboard("runs/tiny", split="test")
    assert [(row.trial, row.validation_score) for row in board.rows] == [
        (r.trial, r.score) for r in before.rows
    ]
    for row in board.rows:
        assert row.score == pytest.approx(sweeps.evaluate(row.checkpoint, "runs/tiny").psnr)
    assert board.hazy_score == pytest.approx(sweeps.evaluate("identity", "runs/tiny").psnr)
    log = Path("runs/tiny/log.jsonl").read_bytes()
    assert "did not affect it" in hazesweep("leaderboard", "runs/tiny", "--split", "test").out
    assert (Path("runs/tiny/log.jsonl").read_bytes(), sweeps.status("runs/tiny").state) == (log, "finished")

    rows = sweeps.run(path, overrides=["space.lr=[1e-6, 0.01, 0.003, 0.02]"]).rows
    Path(next(row.checkpoint for row in rows if row.trial == "t004")).unlink()
    for format in ("table", "markdown", "latex"):
        assert "added after the test split" in hazesweep("leaderboard", "runs/tiny", "--format", format).out
    assert "test scores may be optimistic" in sweeps.report("runs/tiny").path.read_text()
    result = hazesweep("leaderboard", "runs/tiny", "--split", "test", "--format", "json")
    assert [row["trial"] for row in json.loads(result.out) if row["score"] is None] == ["t004"]
    assert "no checkpoint" in result.err


def test_a_source_kept_for_testing_stays_in_the_test_table(sweep_file):
    before = sweeps.train(sweep_file(), overrides=["sources.c.role=test"])
    board = sweeps.leaderboard("runs/tiny", split="test")
    for val, test in [
        (before.rows[0].metrics, board.rows[0].metrics),
        (before.hazy_metrics, board.hazy_metrics),
    ]:
        assert [val[source] == test[source] for source in "abc"] == [False, False, True]


@pytest.mark.parametrize(
    ("complete", "named"), [(False, "has unfinished trials"), (True, "has a test split")]
)
def test_the_test_split_is_refused_before_the_order_is_fixed_or_if_empty(
    tmp_path, hazesweep, complete, named
):
    run = SimulatedRun(tmp_path / "r").add("x", 20).write(complete)
    result = hazesweep("leaderboard", run, "--split", "test")
    assert (result.status, named in result.err, read_record(run).test_is_open) == (2, True, False)
