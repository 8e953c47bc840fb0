import shutil

import numpy as np
import pytest
import torch
from skimage import data

from benchmarks.metric_references import scipy_haze_density
from data_shards.errors import InputError
from lightning_modules.metrics import METRICS, niqe_model
from tests.lightning_modules.metrics.weights import provide_weights

CHANGES = {
    "clear": lambda photo: photo,
    "hazy": lambda photo: (0.4 * photo + 140).round(),
    "overexposed": lambda photo: (2.0 * photo).clip(0, 255),
}


def alone(name, levels):
    provide_weights(name)
    return METRICS.build(name).alone(torch.from_numpy(levels / 255).float().permute(2, 0, 1))


@pytest.mark.parametrize(
    ("photo", "change", "expected"),
    # From `calculate_niqe` of BasicSR 1.4.2: in grey, in Y, and in Y with a `crop_border` of 4.
    [
        ("astronaut", "clear", (3.0610, 3.0648, 2.9916)),
        ("astronaut", "overexposed", (4.4660, 4.4397, 4.2978)),
        ("coffee", "hazy", (4.8075, 5.0412, 5.0220)),
        ("chelsea", "hazy", (3.3981, 3.6452, 3.7058)),
    ],
)
def test_niqe_matches_basicsr(photo, change, expected):
    image = CHANGES[change](getattr(data, photo)())
    found = [alone(name, image) for name in ("niqe", "niqe_y", "niqe_y_crop4")]
    assert found == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("level", [0, 131, 255])
@pytest.mark.parametrize(("name", "worst"), [("niqe", 100), ("haze_density", 1)])
def test_a_flat_image_gets_the_worst_score(name, worst, level):
    assert alone(name, np.full((192, 200, 3), level)) == worst


def test_niqes_model_is_fetched_once_and_checked(tmp_path, monkeypatch):
    provide_weights("niqe")
    published = shutil.copy(niqe_model.model_path(), tmp_path / "published.npz")
    monkeypatch.setattr(niqe_model, "MODEL_URL", published.as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    METRICS.build("niqe")
    published.write_bytes(b"something else")
    METRICS.build("niqe")

    niqe_model.model_path().write_bytes(b"damaged")
    with pytest.raises(InputError, match="Delete it"):
        METRICS.build("niqe")
    niqe_model.model_path().unlink()
    with pytest.raises(InputError, match=r"invalid hash.*save it as"):
        METRICS.build("niqe")
    published.unlink()
    with pytest.raises(InputError, match="could not be fetched"):
        METRICS.build("niqe")
    assert not list(niqe_model.model_path().parent.iterdir())


@pytest.mark.parametrize("transmission", [0.9, 0.5, 0.2])
@pytest.mark.parametrize("airlight", [(230, 230, 230), (240, 200, 150), (90, 100, 120)])
def test_haze_density_recovers_the_haze_that_was_added(transmission, airlight):
    """The scene obeys the dark channel prior, and its top 1% is sky."""
    scene = np.random.default_rng(0).integers(0, 256, (200, 200, 3))
    scene[::5, ::5] = 0
    hazy = transmission * scene + (1 - transmission) * np.array(airlight)
    hazy[:20, :20] = airlight
    assert alone("haze_density", hazy) == pytest.approx(1 - transmission, abs=0.01)


def test_haze_density_follows_the_papers_formula():
    image = CHANGES["hazy"](data.coffee())
    expected = scipy_haze_density(torch.from_numpy(image / 255).permute(2, 0, 1), None)
    assert alone("haze_density", image) == pytest.approx(expected, abs=1e-4)


def test_darkening_an_image_does_not_hide_its_haze():
    image = CHANGES["hazy"](data.coffee())
    assert alone("haze_density", image / 2) == pytest.approx(alone("haze_density", image), abs=0.005)
