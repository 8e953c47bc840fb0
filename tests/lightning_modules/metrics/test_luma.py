import numpy as np
import pytest
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from data_shards.errors import InputError
from lightning_modules.metrics import METRICS
from tests.lightning_modules.metrics.test_metrics import photo_pair, score


@pytest.mark.parametrize("size", [(19, 19), (300, 401)])
@pytest.mark.parametrize(
    ("suffix", "border", "rounds"),
    [("", 0, False), ("_crop4", 4, False), ("_8bit", 0, True), ("_crop1_8bit", 1, True)],
)
def test_y_channel_scores_match_scikit_image(size, suffix, border, rounds):
    _, clear = photo_pair(*size)
    # An error of about one level, so that rounding matters.
    output = (clear + np.random.default_rng(0).normal(0, 0.004, clear.shape)).clip(0, 1)
    first, second = (
        rgb2ycbcr(np.round(255 * image) / 255 if rounds else image)[
            border : size[0] - border, border : size[1] - border, 0
        ]
        for image in (output, clear)
    )
    psnr = peak_signal_noise_ratio(first, second, data_range=255)
    ssim = structural_similarity(
        first, second, data_range=255, gaussian_weights=True, use_sample_covariance=False
    )
    assert score(f"psnr_y{suffix}", output, clear) == pytest.approx(psnr, abs=1e-3)
    assert score(f"ssim_y{suffix}", output, clear) == pytest.approx(ssim, abs=1e-4)


def test_a_variant_has_its_own_protocol_and_the_direction_of_its_metric():
    names = ["niqe", "niqe_crop4", "niqe_crop8", "niqe_8bit", "niqe_crop4_8bit"]
    assert len({METRICS[name].protocol for name in names}) == len(names)
    assert {(METRICS[name].higher_is_better, METRICS[name].needs_reference) for name in names} == {
        (False, False)
    }
    assert METRICS["niqe_crop8"].smallest_side == 192 + 16


@pytest.mark.parametrize("name", ["psnr_y_crop0", "psnr_y_crop", "psnr_y_8bit_crop4", "psnr_crop2_crop2"])
def test_a_misspelt_variant_is_shown_a_right_one(name):
    assert name not in METRICS
    with pytest.raises(InputError, match="psnr_y_crop4_8bit"):
        METRICS[name]
