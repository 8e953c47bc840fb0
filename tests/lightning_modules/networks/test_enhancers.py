import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import color, data, exposure

from data_shards.images.decoding import decode
from lightning_modules.metrics import METRICS
from lightning_modules.networks import NETWORKS

ENHANCERS = {"identity": {}, "dcp": {}, "clahe": {}, "retinex": {}, "dip": {"iterations": 3}}
CLEAR = data.coffee()[::4, ::4] / 255
HAZY = 0.55 * CLEAR + 0.45 * 0.95
psnr = METRICS.build("psnr")


def as_batch(image):
    return torch.from_numpy(image).float().permute(2, 0, 1)[None]


def enhance(name, image, **options):
    with torch.no_grad():
        return NETWORKS.build(name, options)(as_batch(image))[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("name", ENHANCERS)
@pytest.mark.parametrize("size", [(1, 1), (2, 90), (37, 21)])
def test_any_image_gives_a_valid_one_whatever_shares_its_batch(name, size):
    network = NETWORKS.build(name, ENHANCERS[name])
    noise = torch.rand(3, *size, generator=torch.Generator().manual_seed(0))
    batch = torch.stack([noise, torch.zeros_like(noise), torch.ones_like(noise)])
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        output = network(batch.clone())
    assert (output.shape, network.parts()) == (batch.shape, {})
    assert ((output >= 0) & (output <= 1)).all()
    torch.testing.assert_close(output[:1], network(batch[:1]))
    assert torch.equal(state, torch.get_rng_state())


def test_identity_changes_nothing():
    assert np.array_equal(enhance("identity", HAZY), HAZY.astype(np.float32))


def test_dcp_undoes_even_haze_exactly_where_its_prior_holds():
    clear = CLEAR.copy()
    clear[::5, ::5, 2] = 0
    hazy = 0.55 * clear + 0.45 * np.array([0.9, 0.92, 0.95])
    hazy[:20] = 0.9, 0.92, 0.95
    output = enhance("dcp", hazy, strength=1, guide_radius=5)
    np.testing.assert_allclose(output[45:], clear[45:], atol=2e-3)


@pytest.mark.parametrize(("sigma", "tolerance"), [(3, 1e-3), ([15, 80, 250], 0.01)])
def test_retinex_matches_full_resolution_gaussian_surrounds(sigma, tolerance):
    def blur(image, scale):
        return ndimage.gaussian_filter(image, scale, mode="constant", axes=(0, 1))

    image = HAZY + 1 / 255
    ratios = [image * blur(np.ones_like(image), scale) / blur(image, scale) for scale in np.ravel(sigma)]
    reflectance = np.log(ratios).mean(0)
    low, high = np.quantile(reflectance, [0.01, 0.99], axis=(0, 1), method="nearest")
    expected = ((reflectance - low) / (high - low)).clip(0, 1)
    assert np.abs(enhance("retinex", HAZY, sigma=sigma) - expected).mean() < tolerance


def test_retinex_leaves_a_flat_image_alone():
    np.testing.assert_allclose(enhance("retinex", np.full((30, 40, 3), 0.7)), 0.7)


def test_clahe_with_one_tile_and_no_limit_equalises_lightness():
    grey = HAZY.mean(2, keepdims=True).repeat(3, 2)
    expected = exposure.equalize_hist(np.rint(color.rgb2lab(grey)[..., 0] * 2.55).astype(np.uint8))
    found = color.rgb2lab(enhance("clahe", grey, tiles=1, clip_limit=256))[..., 0] / 100
    assert np.abs(found - expected).mean() < 0.01


def test_clahe_adds_contrast_up_to_its_limit_and_keeps_the_colours():
    gentle, strong = (color.rgb2lab(enhance("clahe", HAZY, clip_limit=limit, tiles=2)) for limit in (1, 3))
    original = color.rgb2lab(HAZY)
    assert original[..., 0].std() < gentle[..., 0].std() < strong[..., 0].std()
    assert np.abs(gentle - original)[..., 1:].mean() < 1


def test_clahe_treats_a_small_image_as_it_does_an_enlarged_copy():
    enlarged = enhance("clahe", HAZY.repeat(12, 0).repeat(12, 1))[6::12, 6::12]
    assert np.abs(enhance("clahe", HAZY) - enlarged).mean() < 0.02


@pytest.mark.parametrize(("name", "gain"), [("dcp", 0), ("clahe", 0), ("dip", 3)])
def test_sots_images_improve(real_data, name, gain):
    folder, gains = real_data / "SOTS/outdoor", []
    for file in sorted((folder / "hazy").iterdir())[5::14]:
        hazy, clear = (decode(path.read_bytes()) / 255 for path in (file, folder / f"gt/{file.name[:4]}.png"))
        after, before = (
            psnr(as_batch(image)[0], as_batch(clear)[0]) for image in (enhance(name, hazy), hazy)
        )
        gains.append(after - before)
    assert np.mean(gains) > gain


def test_dip_fits_its_correction_to_the_haze():
    clear, hazy = CLEAR.copy(), HAZY.copy()
    clear[:20] = hazy[:20] = 0.95  # The airlight is read from the sky.
    unchanged, corrected = (np.abs(enhance("dip", image) - clear).mean() for image in (clear, hazy))
    assert unchanged < 0.05
    assert corrected < 0.5 * np.abs(hazy - clear).mean()
