import math

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import color, data, measure, transform
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from data_shards.images.decoding import decode
from lightning_modules.metrics import METRICS
from tests.lightning_modules.metrics.weights import provide_weights


def score(name, output, clear):
    """Scores H x W x 3 arrays, which also gives the metric a permuted layout."""
    return METRICS.build(name)(
        *(torch.from_numpy(image).float().permute(2, 0, 1) for image in (output, clear))
    )


def reference_ssim(output, clear):
    return structural_similarity(
        output, clear, data_range=1, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )


def photo_pair(height, width):
    clear = np.tile(data.astronaut(), (3, 4, 1))[:height, :width] / 255
    noise = np.random.default_rng(0).normal(0, 0.03, clear.shape)
    return (0.7 * clear + 0.25 + noise).clip(0, 1), clear


def assert_matches_scikit_image(output, clear):
    assert score("psnr", output, clear) == pytest.approx(peak_signal_noise_ratio(clear, output), abs=1e-3)
    assert score("ssim", output, clear) == pytest.approx(reference_ssim(output, clear), abs=1e-4)


@pytest.mark.parametrize("size", [(11, 11), (12, 301), (100, 100), (300, 400), (523, 256), (1200, 1600)])
def test_psnr_and_ssim_match_scikit_image(size):
    assert_matches_scikit_image(*photo_pair(*size))


def test_psnr_and_ssim_match_scikit_image_on_real_haze(real_data):
    files = sorted((real_data / "full-size").rglob("51*"))
    assert_matches_scikit_image(*(decode(file.read_bytes()) / 255 for file in files))


@pytest.mark.parametrize("seed", range(12))
def test_flat_bright_areas_lose_nothing_to_rounding(seed):
    generator = np.random.default_rng(seed)
    output, clear = (
        generator.uniform(0.9, 1, (2, 1, 1, 3)) - generator.random((2, 60, 200, 3)) * (seed % 3) / 100
    )
    clear[:, : seed * 15] = 0
    output[:, : seed * 15] *= seed % 2
    assert_matches_scikit_image(output, clear)


def test_padded_ssim_is_ssim_with_a_black_border():
    pair = photo_pair(7, 40)
    expected = reference_ssim(*(np.pad(image, ((5, 5), (5, 5), (0, 0))) for image in pair))
    assert score("ssim_padded", *pair) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("size", "factor"), [((100, 120), 1), ((383, 400), 1), ((460, 620), 2), ((1200, 1600), 5)]
)
def test_shrunk_ssim_averages_blocks_first(size, factor):
    pair = photo_pair(*size)
    expected = reference_ssim(*(transform.downscale_local_mean(image, (factor, factor, 1)) for image in pair))
    assert score("ssim_shrunk", *pair) == pytest.approx(expected, abs=1e-4)


def test_ciede2000_matches_a_pair_from_sharmas_table():
    labs = [60.2574, -34.0099, 36.2677], [60.4626, -34.1751, 39.4387]
    assert score("ciede2000", *(color.lab2rgb([[lab]]) for lab in labs)) == pytest.approx(1.2644, abs=1e-3)


def test_ciede2000_is_the_mean_over_all_pixels():
    pair = photo_pair(200, 201)
    expected = color.deltaE_ciede2000(*map(color.rgb2lab, pair)).mean()
    assert score("ciede2000", *pair) == pytest.approx(expected, abs=1e-3)


def test_entropy_is_that_of_the_grey_levels():
    photo = data.astronaut()
    expected = measure.shannon_entropy(np.asarray(Image.fromarray(photo).convert("L")))
    assert score("entropy", photo / 255, photo / 255) == pytest.approx(expected, abs=1e-3)
    ramp = np.arange(256).reshape(16, 16, 1).repeat(3, 2) / 255
    assert (score("entropy", ramp, ramp), score("entropy", 0 * ramp, ramp)) == (8, 0)


def test_compression_ratio_is_one_for_noise_and_rises_with_haze():
    noise, photo = np.random.default_rng(0).random((200, 200, 3)), data.astronaut() / 255
    assert score("compression_ratio", noise, noise) == pytest.approx(1, abs=0.01)
    assert score("compression_ratio", 0.7 + photo / 4, photo) > score("compression_ratio", photo, photo) > 1.5


@pytest.mark.parametrize(
    ("name", "best"), [("psnr", 100), ("ssim", 1), ("ssim_padded", 1), ("ssim_shrunk", 1), ("ciede2000", 0)]
)
def test_a_perfect_image_gets_the_best_score(name, best):
    output, clear = photo_pair(20, 20)
    assert score(name, clear, clear) == best
    assert (score(name, output, clear) < best) == METRICS[name].higher_is_better


@pytest.mark.parametrize("name", [*METRICS.names(), "ssim_y_crop4_8bit", "niqe_crop2"])
def test_every_metric_scores_its_smallest_image_and_leaves_it_unchanged(name):
    provide_weights(name)
    metric = METRICS.build(name)
    shape = (2, 3, metric.smallest_side, metric.smallest_side)
    pair = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    before = pair.clone()
    with torch.inference_mode():
        value = metric(*pair)
    assert type(value) is float
    assert math.isfinite(value)
    assert torch.equal(pair, before)


def test_no_two_metrics_share_a_protocol():
    assert len({METRICS[name].protocol for name in METRICS.names()}) == len(METRICS.names())
