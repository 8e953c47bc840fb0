import numpy as np
import pytest
from scipy import stats

from benchmarks.certainty import header_for, rates
from sweeps.analysis.certainty import gaps_to_first


def rows_of(scores, source="a"):
    """From an array of rows x seeds x images."""
    return [{seed: {source: {"psnr": list(images)}} for seed, images in enumerate(row)} for row in scores]


def test_on_one_seed_the_interval_is_the_paired_t_interval():
    scores = np.random.default_rng(0).normal(20, 2, (2, 1, 7))
    gap = gaps_to_first(header_for({"a": list("abcdefg")}), rows_of(scores))[1]
    expected = stats.ttest_rel(scores[0, 0], scores[1, 0]).confidence_interval()
    assert (gap.low, gap.high, gap.covers_seeds) == (
        pytest.approx(expected.low),
        pytest.approx(expected.high),
        False,
    )


def test_with_no_scene_noise_it_is_the_paired_t_interval_over_seeds():
    by_seed = np.random.default_rng(1).normal(20, 1, (2, 6))
    gap = gaps_to_first(header_for({"a": list("abc")}), rows_of(by_seed[..., None] + np.arange(3)))[1]
    assert (gap.low, gap.high) == pytest.approx(tuple(stats.ttest_rel(*by_seed).confidence_interval()))


def test_more_images_of_the_same_scenes_add_no_certainty():
    scores = np.random.default_rng(2).normal(20, 1, (2, 2, 5))
    once = gaps_to_first(header_for({"a": list("abcde")}), rows_of(scores))[1]
    tenfold = gaps_to_first(header_for({"a": list("abcde") * 10}), rows_of(np.tile(scores, 10)))[1]
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))


def test_two_sources_of_the_same_scenes_add_no_certainty():
    rows = rows_of(np.random.default_rng(3).normal(20, 1, (2, 1, 5)))
    twice = [{0: {"a": row[0]["a"], "b": row[0]["a"]}} for row in rows]
    alone = gaps_to_first(header_for({"a": list("abcde")}), rows)[1]
    both = gaps_to_first(header_for({"a": list("abcde"), "b": list("abcde")}), twice)[1]
    assert both.high == pytest.approx(alone.high)


def test_a_single_scene_gives_no_interval():
    gap = gaps_to_first(header_for({"a": ["x", "x"]}), rows_of([[[30, 31]], [[10, 11]]]))[1]
    assert (gap.behind, gap.is_clear) == (20, False)


@pytest.mark.parametrize(("trials", "repeats", "split"), [(2, 300, "fixed"), (20, 60, "fresh")])
def test_among_equal_trials_a_winner_is_claimed_at_most_one_time_in_twenty(trials, repeats, split):
    assert rates(trials, 0, repeats, split).claimed <= 0.05


def test_a_true_lead_among_twenty_trials_is_mostly_found():
    assert rates(20, 1.65, 60).found >= 0.8
