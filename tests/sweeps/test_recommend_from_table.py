import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import sweeps
from data_shards.errors import InputError
from sweeps.analysis import results_table
from sweeps.analysis.optimum import best_mixture
from sweeps.analysis.results_table import read_results
from sweeps.config.simplex import MixtureRegion


def loss(shares):
    return 5 - np.log(shares + 0.1) @ [0.6, 0.3, 0.1]


def table_text(rows, noise=0.002, signal=1):
    random = np.random.default_rng(rows)
    lines = ["run,w_a,w_b,w_c,loss_x,loss_y"]
    for number, shares in enumerate(random.dirichlet(np.ones(3), rows).round(3)):
        score = signal * loss(shares) + random.normal(0, noise)
        lines.append(",".join([f"r{number}", *map(str, shares), f"{score - 1:.4f}", f"{score + 1:.4f}"]))
    return "\n".join(lines) + "\n"


def answer_for(tmp_path, text, **options):
    (tmp_path / "t.csv").write_text(text)
    return sweeps.recommend_from_table(tmp_path / "t.csv", "w_*", "loss_*", **{"minimize": True, **options})


@pytest.mark.parametrize("rows", [14, 80])
def test_it_finds_the_optimum_from_few_rows_and_from_many(tmp_path, rows):
    answer = answer_for(tmp_path, table_text(rows))
    assert list(answer.mixture) == ["w_a", "w_b", "w_c"]
    assert loss(np.array(list(answer.mixture.values()))) < loss(np.array([0.68, 0.29, 0.03])) + 0.02
    assert answer.decided


@pytest.mark.parametrize("rows", [5, 6, 8, 10, 14, 20, 40, 80])
def test_noise_claims_no_gain(tmp_path, rows):
    assert answer_for(tmp_path, table_text(rows, noise=1, signal=0)).margins["equal"].low <= 0


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeffMy runs, March\n\n" + text.replace("\n", "\r\n") + ",,,,,\nTotal,4,5,5,80,90\n",
        lambda text: text.replace(",", "\t").replace("loss_", "LOSS_"),
        lambda text: text + "crashed,0.2,0.3,0.5,,NaN\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_answer(tmp_path, save):
    clean, saved = answer_for(tmp_path, table_text(14)), answer_for(tmp_path, save(table_text(14)))
    assert (saved.mixture, saved.score) == (clean.mixture, clean.score)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table_text(4), "too few rows"),
        (table_text(9) + "x,5:1,1,1,2,2", "line 11: w_a is '5:1', which is not a number"),
        (table_text(9) + "x,-1,1,1,2,2", "must be 0 or more"),
        (table_text(9) + "x,,1,1,2,2", "a weight is missing"),
        (table_text(9).replace("w_", "v_"), "fewer than two columns"),
        (table_text(9).replace("loss_", "l_"), "no column matches --scores"),
        (table_text(9).replace("w_b", "w_a"), "two columns are named w_a"),
        ("", "fewer than two columns"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        answer_for(tmp_path, text)


def test_predictions_match_columns_by_name(tmp_path):
    (tmp_path / "other.csv").write_text("w_c,w_a,w_b\n1,6,3\n50%,25%,25%\n")
    predicted = answer_for(tmp_path, table_text(14), predict=tmp_path / "other.csv").predicted
    assert predicted == pytest.approx(loss(np.array([[0.6, 0.3, 0.1], [0.25, 0.25, 0.5]])), abs=0.01)


def test_regmix_pile_cc_is_predicted_with_a_spearman_of_099(real_data, tmp_path, hazesweep):
    def rows(name):
        return list(csv.reader((real_data / "regmix" / f"{name}_1m.csv").read_text().splitlines()))

    joined = [a + b[1:] for a, b in zip(rows("train_mixture"), rows("train_pile_loss"), strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(map(",".join, joined)))
    flags = ["--weights", "train_*", "--scores", "metric/*pile_cc*", "--minimize", "--format", "json"]
    result = hazesweep(
        "recommend",
        "--table",
        tmp_path / "t.csv",
        "--predict",
        real_data / "regmix/test_mixture_1m.csv",
        *flags,
    )
    titles, *truth = rows("test_pile_loss")
    column = titles.index("metric/the_pile_pile_cc_val_loss")
    correlation = spearmanr(
        json.loads(result.out)["predicted"], [float(row[column]) for row in truth]
    ).statistic
    assert correlation >= 0.99


def test_small_tables_rank_unseen_mixtures_no_worse_than_ridge(real_data):
    """On average over 26 draws of 19 of RegMix's runs, for the mean of its 13 losses."""
    from sklearn.linear_model import RidgeCV

    from sweeps.analysis.response import Response

    def load(name):
        return np.loadtxt(real_data / "regmix" / f"train_{name}_1m.csv", delimiter=",", skiprows=1)[:, 1:]

    mixtures, losses = load("mixture"), load("pile_loss").mean(1)
    features, differences = np.hstack([mixtures, np.log(mixtures + 0.01)]), []
    for seen in np.random.default_rng(0).permutation(len(losses))[: 26 * 19].reshape(26, 19):
        ours = Response(mixtures[seen], losses[seen]).predict(mixtures)
        ridge = RidgeCV(np.logspace(-3, 2, 11)).fit(features[seen], losses[seen]).predict(features)
        differences.append(
            np.subtract(
                *(
                    spearmanr(np.delete(each, seen), np.delete(losses, seen)).statistic
                    for each in (ours, ridge)
                )
            )
        )
    print(np.mean(differences))
    assert np.mean(differences) >= 0


def read(tmp_path, text, weights="w_*", scores="s"):
    (tmp_path / "t.csv").write_text(text)
    return read_results(tmp_path / "t.csv", weights, scores)


def test_pruned_and_failed_optuna_trials_are_left_out_and_counted(tmp_path):
    import optuna

    def objective(trial):
        shares = np.array([trial.suggest_float(f"w_{name}", 0, 1) for name in "abc"])
        trial.report(99, step=1)
        if trial.number % 4 == 0:
            raise optuna.TrialPruned
        return np.nan if trial.number == 1 else loss(shares / shares.sum())

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, n_trials=20)
    table = read(tmp_path, study.trials_dataframe().to_csv(), "params_w_*", "value")
    assert table.scores == pytest.approx([t.value for t in study.trials if t.state.name == "COMPLETE"])
    assert table.notes == ["Left out 6 row(s) that did not finish, by their state: 5 pruned, 1 fail."]


@pytest.mark.parametrize(
    ("titles", "finished", "others"),
    [
        (
            '"Name","State"',
            '"a","finished"',
            [f'"b","{state}"' for state in ("crashed", "killed", "running")],
        ),
        ("State,status", "finished,finished", ["finished,pruned", "failed,diverged"]),
        ("Trial name,status", "t,TERMINATED", ["t,ERROR", "t,PAUSED", "t,"]),
        ("state", "TrialState.COMPLETE", ["TrialState.PRUNED"]),
        ("Status", "", ["Out of memory"]),
        # Ray Tune: ASHA marks the trials that it stops as done. A function that returns is not marked.
        ("done,training_iteration", "True,10", ["True,1", "True,4", "False,7"]),
        ("done,training_iteration", "False,10", ["True,1", "False,3"]),
        ("done,training_iteration", 'True,"1,000"', ["True,250"]),
        ("done", "True", ["False"]),
        ("state", "Finished.", ["Failed."]),
        ("state", "Ohio", []),
    ],
)
def test_unfinished_rows_are_left_out_and_counted(tmp_path, titles, finished, others):
    lines = [f"{titles},w_a,w_b,s", f"{finished},1,3,20", *(f"{each},1,1,5" for each in others)]
    table = read(tmp_path, "\n".join([*lines, f"{finished},3,1,21"]))
    assert (table.scores.tolist(), table.mixtures.tolist()) == ([20, 21], [[0.25, 0.75], [0.75, 0.25]])
    assert sum(int(note.split()[2]) for note in table.notes) == len(others)


def test_a_ray_trial_that_reached_the_last_iteration_counts_whether_or_not_it_is_done(tmp_path):
    table = read(tmp_path, "done,training_iteration,w_a,w_b,s\nTrue,4,1,3,20\nFalse,4,3,1,21")
    assert table.scores.tolist() == [20, 21]


def test_an_unknown_state_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match=r"line 3: state is 'halted'.*Write finished or failed"):
        read(tmp_path, "state,w_a,w_b,s\nfinished,1,3,20\nhalted,1,1,5")


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("marks", [",.", ".,", " ,", "\u202f,", "'."])
@pytest.mark.parametrize("places", [1, 3, 4])
def test_thousands_separators_change_no_number(tmp_path, separator, marks, places):
    random = np.random.default_rng(places)
    counts, scores = random.integers(1, 3000, (12, 3)), random.uniform(10, 30, 12).round(places)
    lines = [separator.join(["w_a", "w_b", "w_c", "s"])]
    for row, score in zip(counts, scores, strict=True):
        cells = [*(f'"{count:,}"' for count in row), f'"{score:.{places}f}"']
        lines.append(separator.join(cell.translate(str.maketrans(",.", marks)) for cell in cells))
    table = read(tmp_path, "\n".join(lines))
    assert table.mixtures == pytest.approx(counts / counts.sum(1, keepdims=True))
    assert table.scores == pytest.approx(scores)


def test_several_separators_settle_a_table_of_whole_numbers(tmp_path):
    table = read(tmp_path, 'w_a,w_b,s\n"1,500",500,3\n"3,000,000","10,00,000",4')
    assert table.mixtures.tolist() == [[0.75, 0.25]] * 2


@pytest.mark.parametrize("text", ["w_a;w_b;s\n1,250;750;3\n2;2;4", "w_a;w_b;s\n1,250;0.5;3.25\n0,5;2;4"])
def test_a_number_with_two_readings_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="line 2: w_a is '1,250', which is ambiguous"):
        read(tmp_path, text)
    assert read(tmp_path, text.replace("1,250", "1250")).mixtures[0, 0] > 0.6


def test_our_own_leaderboard_is_read(sweep_file, inline, hazesweep):
    mixtures = "[1:0:0, 1:2:0, 0:1:1, 1:1:4, natural, b]"
    rows = sweeps.run(sweep_file(f"space: {{mixture: {mixtures}}}", steps=1)).rows
    sweeps.evaluate("dcp", "runs/tiny", add="dcp")
    Path("ours.csv").write_text(hazesweep("leaderboard", "runs/tiny", "--format", "csv").out)
    for weights in ("delivered.*", "params.mixture"):
        table = read_results(Path("ours.csv"), weights, "score")
        assert table.scores.tolist() == [row.score for row in rows]
        assert table.mixtures == pytest.approx(np.array([[*row.delivered.values()] for row in rows]) / 6)
    assert list(sweeps.recommend_from_table("ours.csv", "params.mixture", "*.psnr").mixture) == list("abc")

    Path("test.csv").write_text(
        hazesweep("leaderboard", "runs/tiny", "--format", "csv", "--split", "test").out
    )
    with pytest.raises(InputError, match=r"test split.*--scores validation_score"):
        read_results(Path("test.csv"), "delivered.*", "score")
    assert read_results(Path("test.csv"), "delivered.*", "validation_score").scores[0] == rows[0].score


def test_one_column_of_ratios_gives_the_weights(tmp_path):
    table = read(tmp_path, "mix,s\n1:3,20\n1:0,21", "mix")
    assert (table.sources, table.mixtures.tolist()) == (["source 1", "source 2"], [[0.25, 0.75], [1, 0]])
    with pytest.raises(InputError, match="line 3: the ratio needs 2 parts"):
        read(tmp_path, "mix,s\n1:3,20\n1:0:1,21", "mix")


def test_a_baseline_outside_the_table_is_not_called_equal_weights(tmp_path, hazesweep):
    rows = [(a, 1 - a - c, c) for a in (0.1, 0.3, 0.5, 0.7, 0.85) for c in (0, 0.05, 0.1)]
    lines = [f"{a},{b},{c},{loss(np.array([a, b, c]))}" for a, b, c in rows]
    answer = answer_for(tmp_path, "\n".join(["w_a,w_b,w_c,loss_x", *lines]))
    assert answer.margins["equal"] is None
    nearest = np.array(answer.margins["nearest to equal"].ratio.split(":"), float)
    assert nearest / nearest.sum() == pytest.approx([0.45, 0.45, 0.1], abs=0.02)
    out = hazesweep("recommend", "--table", tmp_path / "t.csv", "--weights", "w_*", "--scores", "loss_x").out
    assert "the nearest covered mixture" in out
    assert "Equal weights (1:1:1) lie outside" in out
    assert "equal weights" not in out
    assert answer_for(tmp_path, table_text(14)).margins["equal"].ratio == "1:1:1"


def test_the_row_limit_counts_results_and_is_checked_before_loading(tmp_path, monkeypatch):
    monkeypatch.setattr(results_table, "MAX_ROWS", 10)
    assert len(read(tmp_path, "w_a,w_b,s\n" + "1,2,3\n" * 10).scores) == 10
    with pytest.raises(InputError, match="over 10 rows"):
        read(tmp_path, "w_a,w_b,s\n" + "1,2,3\n" * 11)
    monkeypatch.delattr(results_table, "read_rows")
    with pytest.raises(InputError, match="over 10 rows"):
        read(tmp_path, "w_a,w_b,s\n" + "1,2,3\n" * 10_000)


def test_a_flat_table_recommends_equal_weights_at_no_risk(tmp_path):
    answer = answer_for(tmp_path, table_text(80, noise=0, signal=0))
    assert (answer.ratio, answer.decided, answer.margins["equal"].margin) == ("1:1:1", True, 0)


@pytest.mark.parametrize("level", [0, np.nan])
def test_the_optimiser_ends_when_every_move_looks_like_a_gain(level):
    calls = iter(range(1000))

    def value(shares):
        next(calls)
        return level + 1e-9 * np.arange(len(shares))

    assert best_mixture(value, MixtureRegion(list("abc"))).sum() == pytest.approx(1)


@pytest.mark.parametrize("count", [3, 17, 60])
def test_the_optimiser_finds_a_known_peak(count):
    peak = np.random.default_rng(count).dirichlet(np.ones(count))
    region = MixtureRegion(list(map(str, range(count))))
    found = best_mixture(lambda shares: -np.square(shares - peak).sum(1), region)
    assert found == pytest.approx(peak, abs=0.002)
