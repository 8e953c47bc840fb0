import shutil
import statistics
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import sweeps
from lightning_modules.jobs.schema import Optimisation
from sweeps.record.record import read_record
from tests.sweeps.simulated_runs import SimulatedRun

NAMES = ["=1+cmd|'/c calc'!A1", "[x] 50% a_b & $c$ #{d} ~^\\e", '<b>*bold*</b> `z` "é" --']


def cells(markdown):
    """The table's columns by heading, as they are written."""
    lines = [line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("|")]
    return {name.replace("\\", ""): column for name, _, *column in zip(*lines, strict=True)}


def table(*runs, **options):
    return cells(sweeps.paper_table(*runs, format="markdown", **options))


@pytest.fixture
def oddly_named(tmp_path):
    run = SimulatedRun(tmp_path / "r", sources=["@a|", "b_&"])
    for index, name in enumerate(NAMES):
        run.add(name, 1 - index, seeds=[0, 1])
    return run.write()


def test_the_best_is_bold_the_second_underlined_and_unfinished_rows_are_left_out(tmp_path):
    run = SimulatedRun(tmp_path / "r", "ab").add("x", [22, 20]).add("y", [21, 20.001]).add("z", [15, 23])
    run.add("lost", None).add("twig", 30, mixture=[1, 2], origin="branch").confirm({"x": [24, 20]}, [1000])
    assert table(run.write()) == {
        "Method": ["Hazy input", "x", "y", "z"],
        "a PSNR ↑": ["10.00", "**23.00** ± 1.41", "<ins>21.00</ins>", "15.00"],
        "b PSNR ↑": ["10.00", "<ins>20.00</ins> ± 0.00", "<ins>20.00</ins>", "**23.00**"],
        "Seeds": ["-", "2", "1", "1"],
    }


def test_the_lowest_is_best_where_lower_is_better(tmp_path):
    run = SimulatedRun(tmp_path / "r", "a", higher_is_better=False).add("x", 9).add("y", 3).add("z", 10)
    assert table(run.write())["a CIEDE2000 ↓"] == ["30.00", "**3.00**", "<ins>9.00</ins>", "10.00"]


def test_rows_are_chosen_ordered_and_renamed_and_columns_hidden(tmp_path, hazesweep):
    run = SimulatedRun(tmp_path / "r").add("x", 22).add("k=3", 21).add("z", 15).add("lost", None).write()
    shown = table(run, rows=["z=Ours (k=1)", "k=3"], hide=["b", "c", "model"])
    assert shown == {
        "Method": ["Hazy input", "Ours (k=1)", "k=3"],
        "a PSNR ↑": ["10.00", "<ins>15.00</ins>", "**21.00**"],
    }
    for arguments, told in [
        ("--format latex --row w", "unknown row 'w'"),
        ("--format latex --row lost", "its status is diverged"),
        ("--format latex --hide ssim", "unknown column 'ssim'"),
        ("--format latex --hide psnr", "no scores to show"),
        ("--row x", "Add --format latex"),
    ]:
        result = hazesweep("leaderboard", run, *arguments.split())
        assert (result.status, result.out, told in result.err) == (2, "", True)


def test_validation_scores_are_never_passed_off_as_test_scores(tmp_path, hazesweep):
    run = SimulatedRun(tmp_path / "r").add("x", 22).write(complete=False)
    result = hazesweep("leaderboard", run, "--format", "latex")
    assert ("not for a paper" in result.err, r"\caption{Validation scores" in result.out) == (True, True)
    assert hazesweep("leaderboard", run, "--format", "latex", "--split", "test").status == 2


def test_markdown_renders_names_as_they_were_written(oddly_named):
    tokens = MarkdownIt().enable("table").parse(sweeps.paper_table(oddly_named, format="markdown"))
    plain = [each.children[0].content for each in tokens if len(each.children or ()) == 1]
    assert set(plain) >= {*NAMES, "@a| PSNR ↑"}


def test_latex_escapes_every_special_and_groups_columns_by_dataset(oddly_named):
    text = sweeps.paper_table(oddly_named)
    assert r"{[}x{]} 50\% a\_b \& \$c\$ \#\{d\} \textasciitilde{}\textasciicircum{}\textbackslash{}e" in text
    assert r" & \multicolumn{1}{c}{@a\textbar{}} & \multicolumn{1}{c}{b\_\&} \\" in text
    assert {line.count(" & ") for line in text.splitlines() if line.endswith(r" \\")} == {2}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_latex_compiles(oddly_named, tmp_path):
    (tmp_path / "table.tex").write_text(sweeps.paper_table(oddly_named))
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", paper]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.usefixtures("inline")
def test_a_table_has_the_test_scores_of_every_seed_and_says_what_trained(sweep_file, tiny_sources):
    photos = Path(tiny_sources["c"]["path"], "hazy")
    file = sweep_file("rows: {ours: {}, prior: {model: dcp}}\nsearch: {seeds: 3}\nmetrics: [entropy]")
    sweeps.run(file, "run", overrides=[f"sources.c={{path: {photos}, role: test, hazy_only: true}}"])
    text = sweeps.paper_table("run", format="markdown", metrics=["ciede2000"], rows=["ours", "prior"])
    shown, record = cells(text), read_record("run")
    number = next(number for number, row in record.configurations.items() if row.label == "ours")
    trials = record.trials[number].values()
    scores = [sweeps.evaluate(record.checkpoint(each), "run").sources["b"]["psnr"] for each in trials]
    ours, prior = shown["b PSNR ↑"][1:]
    assert f"{statistics.mean(scores):.2f}" in ours
    assert (ours.endswith(f"± {statistics.stdev(scores):.2f}"), "±" in prior) == (True, False)
    assert "b CIEDE2000 ↓" in shown
    assert ("c Entropy ↑" in shown, "b Entropy ↑" in shown) == (True, False)
    assert [name for name in table("run", metrics=["entropy"], hide=["a.entropy"]) if "Entropy" in name] == [
        "b Entropy ↑",
        "c Entropy ↑",
    ]
    assert not [name for name in shown if name.startswith(("c PSNR", "c SSIM", "c CIEDE"))]
    assert "Test scores on 2 images of a, 2 images of b and all 12 images of c" in text
    assert "Training drew from 7 scenes of a and 7 scenes of b." in text


@pytest.mark.usefixtures("inline")
def test_across_sweeps_every_setting_that_differs_has_a_column(sweep_file, landscape, hazesweep):
    landscape(lambda job, shares: 20 + shares + job.stage.lr)
    changes = {"steps": 7, "crop": 24, "batch": 3, "lr": 0.01, "schedule": "linear", "warmup": 2}
    changes |= {"optimizer": "sgd", "weight_decay": 0.1, "clip": 1, "ema": 0.9, "accumulate": 3}
    changes |= {"precision": "bfloat16", "mixture": "2:1:1", "augment": "none"}
    assert Optimisation.model_fields.keys() - changes.keys() == {"epochs"}
    sweeps.train(sweep_file(), "plain")
    sweeps.train(sweep_file(loss={"l1": 1, "ssim": 0.2}), "ssim")
    sweeps.train(sweep_file(**changes), "other")

    board = sweeps.leaderboard("plain", "ssim")
    assert board.differing == ["loss"]
    assert {row.params["loss"] for row in board.rows} == {"l1", "l1 + 0.2 ssim"}
    assert "l1 + 0.2 ssim" in hazesweep("leaderboard", "plain", "ssim").out
    assert set(table("plain", "ssim", split="val")["loss"]) == {"", "l1", "l1 + 0.2 ssim"}
    assert set(sweeps.leaderboard("plain", "other").differing) == set(changes)
