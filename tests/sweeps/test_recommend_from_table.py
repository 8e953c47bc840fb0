import csv
import json

import numpy as np
import pytest
from scipy.stats import spearmanr

import sweeps
from data_shards.errors import InputError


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
def test_noise_is_not_decided(tmp_path, rows):
    assert not answer_for(tmp_path, table_text(rows, noise=1, signal=0)).decided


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
