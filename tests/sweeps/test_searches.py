import math
import shutil
from pathlib import Path

import pytest

import sweeps
from data_shards.ingest.options import ShardOptions
from sweeps.record.record import read_record

pytestmark = pytest.mark.usefixtures("inline")
RANGES = """space:
  lr: {low: 1e-4, high: 1e-1, log: true}
  loss.mse: {low: 0, high: 1}
  batch: {low: 1, high: 4}
  mixture: simplex"""


def points(folder):
    return [row.configuration.point for row in read_record(folder).configurations.values()]


def test_a_grid_trains_every_point_and_delivers_its_ratio(sweep_file):
    board = sweeps.run(sweep_file("space: {mixture: [5:1:0, 1:1:1], loss.ssim: [0, 0.2]}"))
    expected = {"5:1:0": {"a": 25, "b": 5, "c": 0}, "1:1:1": {"a": 10, "b": 10, "c": 10}}
    assert sorted((row.params["mixture"], row.params["loss.ssim"]) for row in board.rows) == [
        (mixture, weight) for mixture in sorted(expected) for weight in (0, 0.2)
    ]
    assert all(row.delivered == expected[row.params["mixture"]] for row in board.rows)
    assert [row.score for row in board.rows] == sorted((row.score for row in board.rows), reverse=True)


def test_seeds_repeat_a_row_without_multiplying_what_it_delivered(sweep_file):
    [row] = sweeps.run(sweep_file("search: {seeds: 3}")).rows
    alone = [sweeps.train(sweep_file(seed=seed), f"alone{seed}").rows[0].score for seed in range(3)]
    assert len(set(alone)) == 3
    assert (row.seeds, row.score, sum(row.delivered.values())) == (
        [0, 1, 2],
        pytest.approx(sum(alone) / 3),
        30,
    )


def test_identical_rows_run_once_under_both_names(sweep_file):
    board = sweeps.run(sweep_file("rows: [{name: x, mixture: a}, {name: y, mixture: 2:0:0}, {name: z}]"))
    assert {row.trial for row in board.rows} == {"x = y", "z"}
    assert len(read_record("runs/tiny").outcomes) == 2


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_sampled_search_stays_in_its_space_and_continues_as_if_never_stopped(sweep_file, method):
    path = sweep_file(f"{RANGES}\nsearch: {{method: {method}, trials: 8}}", steps=2)
    sweeps.run(path, "whole")
    sweeps.run(path, "halves", ["search.trials=5"])
    sweeps.run(path, "halves")
    assert points("whole") == points("halves")
    assert len(points("whole")) == 8
    for point in points("whole"):
        assert 1e-4 <= point["lr"] <= 1e-1
        assert point["batch"] in (1, 2, 3, 4)
        assert 0 < point["loss.mse"] < 1, "a weight is not a whole number, though its bounds are"
        assert len(point["mixture"].split(":")) == 3


def test_tpe_moves_towards_what_scored_well(sweep_file):
    sweeps.run(sweep_file("space: {lr: {low: 1e-9, high: 1e-2, log: true}}\nsearch: {trials: 20}"))
    late = [math.log10(point["lr"]) for point in points("runs/tiny")[10:]]
    assert sum(late) / len(late) > -4, "random search would average -5.5"


def test_a_small_space_ends_the_search_early_with_no_repeats(sweep_file):
    board = sweeps.run(sweep_file("space: {batch: {low: 1, high: 3}}\nsearch: {trials: 10}", steps=1))
    assert sorted(row.params["batch"] for row in board.rows) == [1, 2, 3]


def test_a_diverged_trial_is_recorded_unranked_and_never_retried(sweep_file):
    path = sweep_file("space: {lr: [1e30, 0.001]}", optimizer="sgd")
    board = sweeps.run(path)
    assert [(row.status, row.score is None) for row in board.rows] == [
        ("finished", False),
        ("diverged", True),
    ]
    assert sweeps.run(path) == board


def test_identical_earlier_stages_are_trained_once(sweep_file):
    stages = [{"mixture": "a", "steps": 4}, {"mixture": "b", "steps": 2}]
    board = sweeps.run(sweep_file("space: {stages.1.mixture: [b, c, 0:1:1]}", stages=stages))
    assert sum(outcome.taken for outcome in read_record("runs/tiny").outcomes.values()) == 4 + 3 * 2
    [shared] = [row for row in board.rows if row.params == {"stages.1.mixture": "b"}]
    [alone] = sweeps.train(sweep_file(stages=stages), "alone").rows
    assert (shared.score, shared.delivered) == (alone.score, {"a": 24, "b": 12, "c": 0})


def test_a_test_source_is_scored_whole_and_is_in_no_ratio_or_objective(sweep_file):
    [row] = sweeps.run(sweep_file(), overrides=["sources.b.role=test", "mixture=2:1"]).rows
    [outcome] = read_record("runs/tiny").outcomes.values()
    assert {name: len(scores["psnr"]) for name, scores in outcome.scores.items()} == {"a": 3, "b": 12, "c": 3}
    assert row.delivered == {"a": 20, "c": 10}
    assert row.score == pytest.approx((row.metrics["a"]["psnr"] + row.metrics["c"]["psnr"]) / 2)


def test_a_test_photo_is_neither_trained_on_nor_validated_on(sweep_file, tiny_sources, hazesweep):
    sweeps.shard(tiny_sources["a"]["path"], "a", ShardOptions(val=3, test=2))
    listing = sweeps.inspect("a").listing
    for split in ("train", "val"):
        pair = next(pair for pair in listing if pair.split == split)
        for path in (pair.hazy, pair.clear):
            Path("again", path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(tiny_sources["a"]["path"], path), Path("again", path))
    result = hazesweep("run", sweep_file(), "--set", "sources.again={path: again, role: test}")
    assert "a: 1 training pair(s) show a photo that is held out" in result.err
    assert "a: 1 validation pair(s) show a photo that is in a test set" in result.err
    assert "again: Held out" in result.err, "what sharding inferred is told on first use"
    sweeps.evaluate("dcp", "runs/tiny", add="dcp")
    record = read_record("runs/tiny")
    assert pair.hazy not in record.header.sources["a"].images
    assert [len(outcome.scores["a"]["psnr"]) for outcome in record.outcomes.values()] == [2, 2]


def test_a_search_passes_over_a_row_that_evaluate_added(sweep_file):
    path = sweep_file("space: {model: [identity, aod_net]}\nsearch: {method: random}")
    sweeps.run(path)
    sweeps.evaluate("dcp", "runs/tiny", add="dcp")
    assert len(sweeps.run(path, overrides=["space.model=[identity, aod_net, dcp]"]).rows) == 3


def test_a_range_of_steps_written_with_exponents_is_sampled_evenly(sweep_file, landscape):
    landscape(lambda job, shares: shares)
    sweeps.run(
        sweep_file("space: {steps: {low: 1e2, high: 1e4, log: true}}\nsearch: {method: random, trials: 40}")
    )
    assert 12 <= sum(point["steps"] < 1000 for point in points("runs/tiny")) <= 28


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        ("{across: worst}", lambda means: min(each["psnr"] for each in means.values())),
        (
            "{metric: ssim, across: {a: 3, c: 1}}",
            lambda means: 0.75 * means["a"]["ssim"] + 0.25 * means["c"]["ssim"],
        ),
        (
            "{metric: ciede2000, across: worst}",
            lambda means: max(each["ciede2000"] for each in means.values()),
        ),
    ],
)
def test_the_objective_ranks_in_its_metrics_own_direction(sweep_file, objective, expected):
    board = sweeps.run(sweep_file(f"space: {{lr: [1e-9, 0.003]}}\nobjective: {objective}", steps=30))
    assert [row.params["lr"] for row in board.rows] == [0.003, 1e-9]
    assert all(row.score == pytest.approx(expected(row.metrics)) for row in board.rows)


def test_each_specialist_is_best_on_its_own_real_source(sweep_file, real_data):
    folders = {"a": "SOTS/outdoor", "b": "NH-HAZE", "c": "Dense_Haze_NTIRE19"}
    overrides = [f"sources.{name}={real_data / folder}" for name, folder in folders.items()]
    model = {"name": "antn", "width": 8, "repeats": 1, "grid": "1x1"}
    path = sweep_file("space: {mixture: [a, b, c]}\nresize: 64", model=model, crop=48, steps=200, lr=0.004)
    board = sweeps.run(path, overrides=overrides)
    for source in folders:
        assert max(board.rows, key=lambda row: row.metrics[source]["psnr"]).params["mixture"] == source
