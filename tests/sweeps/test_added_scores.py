"""What `leaderboard` adds to a finished run: further metrics, test scores of own code, and costs."""

import json
import re
from pathlib import Path

import pytest

import sweeps
from sweeps.evaluation import costs, rescoring
from sweeps.record.record import read_record
from sweeps.record.writer import locked

pytestmark = pytest.mark.usefixtures("inline")

NET = """\
import pathlib
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(3, 3, 3, padding=1)
    def forward(self, x):
        pathlib.Path("ran").touch()
        return x + self.layer(x)
"""
ERROR = "def error(a, b):\n    return (a - b).abs().mean()\nerror.higher_is_better = False\n"


def log():
    return Path("run/log.jsonl").read_bytes()


def test_an_added_metric_is_what_the_sweep_would_have_scored_and_is_scored_once(sweep_file):
    file = sweep_file("space: {lr: [0.001, 0.02]}\nsearch: {confirm: 1}", ema=0.5)
    before = sweeps.run(file, "run")
    assert len(set(read_record("run").folds.values())) == 2
    sweeps.run(file, "reference", overrides=["metrics=[ciede2000]"])
    for split in ("val", "test"):
        board = sweeps.leaderboard("run", metrics=["ciede2000"], split=split)
        reference = sweeps.leaderboard("reference", split=split)
        assert [row.validation_score for row in board.rows] == [row.score for row in before.rows]
        for ours, theirs in zip(board.rows, reference.rows, strict=True):
            assert ours.metrics == {name: pytest.approx(each) for name, each in theirs.metrics.items()}
        assert board.hazy_metrics == reference.hazy_metrics
    written = log()
    assert sweeps.leaderboard("run", metrics=["ciede2000"], split="test").rows == board.rows
    assert (log(), sweeps.status("run").state) == (written, "finished")
    assert "ciede2000" in sweeps.leaderboard("run", "reference").rows[0].metrics["a"]
    assert "ciede2000" in sweeps.run(file, "run").rows[0].metrics["a"]


def test_only_rows_that_are_asked_for_and_have_weights_are_scored(sweep_file, hazesweep, monkeypatch):
    rows = sweeps.run(sweep_file("space: {lr: [1e-6, 0.003, 0.02]}"), "run").rows

    def scored():
        return ["entropy" in row.metrics["a"] for row in sweeps.leaderboard("run").rows]

    written = log()
    refused = hazesweep("leaderboard", "run", "--metrics", "entropy,entrpy")
    assert (refused.status, "Did you mean 'entropy'" in refused.err, log()) == (2, True, written)
    assert "entropy" in hazesweep("leaderboard", "run", "--metrics", "entropy", "--top", 1).out
    assert scored() == [True, False, False]
    assert "entropy" not in sweeps.paper_table("run", split="val").lower()

    with locked(Path("run")):
        assert "only one command" in hazesweep("leaderboard", "run", "--metrics", "entropy").err
    Path(rows[1].checkpoint).unlink()
    loaded, load = [], rescoring.load_dehazer
    monkeypatch.setattr(rescoring, "load_dehazer", lambda path: loaded.append(str(path)) or load(path))
    result = hazesweep("leaderboard", "run", "--metrics", "entropy")
    assert f"such as {rows[1].trial}, have no checkpoint" in result.err
    assert (scored(), loaded) == ([True, False, True], [rows[2].checkpoint])


def test_own_code_runs_only_on_request_and_from_the_run_folder(sweep_file, hazesweep):
    Path("net.py").write_text(NET)
    Path("mine.py").write_text(ERROR)
    sweeps.run(sweep_file("space: {lr: [1e-6, 0.02]}\nmetrics: [mine.py:error]", model="net.py:Net"), "run")
    for name in ("net.py", "mine.py", "ran"):
        Path(name).unlink()
    command = ["leaderboard", "run", "--split=test", "--metrics=entropy", "--costs=macs", "--format=json"]
    result = hazesweep(*command)
    assert "--run-code" in result.err
    assert [(row["score"], row["macs"]) for row in json.loads(result.out)] == [(None, None)] * 2
    assert "--run-code" in hazesweep("figure", "run").err
    assert not Path("ran").exists()

    for row in json.loads(hazesweep(*command, "--run-code").out):
        expected = sweeps.evaluate(row["checkpoint"], "run", metrics=["entropy"]).sources
        assert row["metrics"] == {name: pytest.approx(each) for name, each in expected.items()}
        assert (row["parameters"], row["macs"]) == (84, 81 * 256 * 256)
    assert hazesweep(*command).err == ""
    assert hazesweep("figure", "run", "--run-code").status == 0


def test_an_added_metric_of_ones_own_is_scored_again_once_its_code_changes(sweep_file):
    sweeps.train(sweep_file(), "run")

    def error():
        return sweeps.leaderboard("run", metrics=["mine.py:error"]).rows[0].metrics["a"]["mine.py:error"]

    Path("mine.py").write_text(ERROR)
    first, written = error(), log()
    assert (error(), log()) == (first, written)
    Path("mine.py").write_text(ERROR.replace("(a - b)", "2 * (a - b)"))
    assert error() == pytest.approx(2 * first, abs=1e-5)


def test_a_sweep_of_models_plots_their_sizes_and_latency_is_measured_on_request(
    sweep_file, hazesweep, monkeypatch
):
    sweeps.run(sweep_file("rows: {slow: {lr: 1e-6}, fast: {}, prior: {model: dcp}}"), "run")
    page = sweeps.report("run", pictures=False).path.read_text()
    assert re.findall(r"<b>psnr against (\w+)", page) == ["parameters", "MACs"]
    assert "Params" not in hazesweep("leaderboard", "run").out

    rows = {row.trial: row for row in sweeps.leaderboard("run", costs=["all"]).rows}
    # AOD-Net has 1,746 weights, each used once a pixel, and 15 biases.
    assert (rows["fast"].parameters, rows["fast"].macs, rows["prior"].parameters) == (1761, 1746 * 256**2, 0)
    assert rows["fast"].latency == rows["slow"].latency > 0
    written, text = log(), hazesweep("leaderboard", "run", "--costs", "parameters,latency").out
    assert all(each in text for each in ("0.00176", "(ms)", rows["fast"].latency_device))
    assert ("MACs" in text, log()) == (False, written)
    assert "psnr against latency" in sweeps.report("run", pictures=False).path.read_text()
    monkeypatch.setattr(costs, "median_latency", lambda *_: 7.0)
    assert [row.latency for row in sweeps.leaderboard("run", retime=True).rows] == [7] * 3
    assert "Choose from: parameters" in hazesweep("leaderboard", "run", "--costs", "flops").err
