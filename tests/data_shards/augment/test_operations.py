from collections import Counter

import numpy as np
import pytest

from data_shards.augment import OPERATIONS
from data_shards.storage.pairs import PairReader
from data_shards.stream.mixed_stream import MixedStream
from tests.data_shards.small_shards import hazed, noise, shard_noise, shard_scenes


@pytest.fixture(scope="module")
def textured(tmp_path_factory):
    """Haze of transmission 0.6 over noise, so that any misalignment shows."""
    return PairReader(shard_noise(tmp_path_factory.mktemp("textured")), "all")


@pytest.fixture(scope="module")
def ramps(tmp_path_factory):
    """Red is 20 + 4 x and green is 20 + 4 y, so each pixel of a crop tells where it came from."""
    clears = [noise(seed, 40, 56) for seed in range(3)]
    for clear in clears:
        clear[..., 1], clear[..., 0] = 20 + 4 * np.indices((40, 56))
    return PairReader(shard_scenes(tmp_path_factory.mktemp("ramps"), clears), "all")


def augmented(reader, policy, crop=24, batch=64):
    return MixedStream({"a": reader}, {0: {"a": 1}}, batch=batch, crop=crop, seed=0, augment={"a": policy})[0]


def fit(inputs, outputs):
    """The linear coefficients and the largest residual of an affine least-squares fit."""
    design = np.column_stack([inputs, np.ones(len(inputs))])
    solution = np.linalg.lstsq(design, outputs)[0]
    return solution[:-1], np.abs(design @ solution - outputs).max()


def geometry(crop):
    """The matrix that cut this crop from a ramp. A padded or mirrored border would not fit one."""
    rows, columns = np.indices(crop.shape[:2]).reshape(2, -1)
    matrix, residual = fit(np.column_stack([columns, rows]), crop[..., :2].reshape(-1, 2) / 4)
    assert residual < 0.25
    return matrix.T


@pytest.mark.parametrize("crop", [24, 70, "full"])
@pytest.mark.parametrize("name", OPERATIONS.names())
def test_every_operation_keeps_the_pair_aligned_and_its_transmission(textured, name, crop):
    batch = augmented(textured, {name: 1}, crop, batch=16)
    for hazy, clear, (height, width) in zip(batch.hazy, batch.clear, batch.size, strict=True):
        hazy, clear = hazy[:height, :width], clear[:height, :width]
        for channel in range(3):
            slope, residual = fit(clear[..., channel].ravel(), hazy[..., channel].ravel())
            assert slope == pytest.approx(0.6, abs=0.005)
            assert residual < 2  # Rounding alone.


@pytest.mark.parametrize("crop", [24, "full"])
def test_flips_and_turns_equal_numpys(textured, crop):
    plain = augmented(textured, "none", crop).clear
    assert np.array_equal(augmented(textured, {"hflip": 1}, crop).clear, plain[:, :, ::-1])
    assert np.array_equal(augmented(textured, {"vflip": 1}, crop).clear, plain[:, ::-1])
    turned = augmented(textured, {"quarter_turns": 1}, crop)
    for image, (height, width), original in zip(turned.clear, turned.size, plain, strict=True):
        assert any(np.array_equal(image[:height, :width], np.rot90(original, k)) for k in (1, 2, 3))


def test_flip_rotate_gives_all_eight_orientations_evenly(ramps):
    crops = augmented(ramps, "flip_rotate", crop=4, batch=1600).clear
    counts = Counter(tuple(geometry(crop).round().ravel()) for crop in crops)
    assert len(counts) == 8
    assert all(150 < count < 250 for count in counts.values())


def test_flips_and_turns_agree_whether_or_not_the_window_is_resampled(ramps):
    copied, resampled = (augmented(ramps, "flip_rotate", crop).clear for crop in (24, 60))
    for one, other in zip(copied, resampled, strict=True):
        assert geometry(other) == pytest.approx(geometry(one) * 39 / 59, abs=0.01)


def test_upright_keeps_the_sky_up(ramps):
    assert {round(geometry(crop)[1, 1]) for crop in augmented(ramps, "upright").clear} == {1}


def test_an_operation_happens_with_its_probability(ramps):
    crops = augmented(ramps, {"vflip": 0.2}, crop=2, batch=2000).clear
    assert np.mean(crops[:, 0, 0, 1] > crops[:, 1, 0, 1]) == pytest.approx(0.2, abs=0.03)


def test_crops_reach_every_edge(ramps):
    crops = augmented(ramps, "none", batch=500).clear
    assert crops.min(axis=(0, 1, 2))[:2].tolist() == [20, 20]
    assert crops.max(axis=(0, 1, 2))[:2].tolist() == [20 + 4 * 55, 20 + 4 * 39]


@pytest.mark.parametrize("crop", [24, 39, 70, "full"])
def test_rotation_spans_its_angles_without_borders_or_shear(ramps, crop):
    matrices = [
        geometry(image) for image in augmented(ramps, {"rotate": {"p": 1, "degrees": 30}}, crop).clear
    ]
    angles = [np.degrees(np.arctan2(matrix[1, 0], matrix[0, 0])) for matrix in matrices]
    assert -30.5 < min(angles) < -25
    assert 25 < max(angles) < 30.5
    assert all(np.linalg.cond(matrix) < 1.02 for matrix in matrices)


def test_scale_spans_its_factor_both_ways(ramps):
    zooms = [geometry(crop)[0, 0] for crop in augmented(ramps, {"scale": {"p": 1, "factor": 1.5}}).clear]
    assert 0.65 < min(zooms) < 0.72
    assert 1.4 < max(zooms) < 1.51


@pytest.mark.parametrize(("name", "tinted"), [("brightness", False), ("colour", True)])
def test_gains_multiply_both_images_alike(ramps, name, tinted):
    plain, changed = augmented(ramps, "none"), augmented(ramps, {name: {"p": 1, "strength": 0.3}})
    gains = changed.clear.mean(axis=(1, 2)) / plain.clear.mean(axis=(1, 2))
    assert np.abs(changed.hazy - plain.hazy * gains[:, None, None]).max() < 2
    assert (np.ptp(gains, axis=1).max() > 0.05) == tinted


def test_brightness_brightens_where_there_is_room(tmp_path):
    dim = PairReader(shard_scenes(tmp_path, [noise(seed, 40, 56) // 2 for seed in range(3)]), "all")
    gains = augmented(dim, {"brightness": 1}).hazy.mean(axis=(1, 2, 3)) / hazed(np.array(63.5))
    assert 0.78 < gains.min() < 0.85
    assert 1.15 < gains.max() < 1.22


def test_mixup_blends_both_images_with_one_partner_and_one_share(textured):
    batch = augmented(textured, {"mixup": 1}, "full")
    originals = np.array([np.ravel(textured[index]) for index in range(len(textured))]).T
    own_shares = []
    for hazy, clear, pair in zip(batch.hazy, batch.clear, batch.pair, strict=True):
        shares, residual = fit(originals, np.ravel([hazy, clear]))
        assert residual < 1
        assert shares.sum() == pytest.approx(1, abs=0.01)
        assert (shares > 0.01).sum() <= 2
        own_shares.append(shares[pair])
    assert 0.49 < min(own_shares) < 0.6
