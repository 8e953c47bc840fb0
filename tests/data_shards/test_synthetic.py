import numpy as np
import pytest

from data_shards.ingest.synthetic import THICKNESS, add_haze
from tests.data_shards.raw_datasets import photo


def hazed(clear, density="medium", pattern="homogeneous", seed=0, depth=None):
    return add_haze(clear, density, pattern, np.random.default_rng(seed), depth).astype(float)


def transmission(**settings):
    """Measured from outside: the same haze over white and over black differs by 255 t."""
    black = np.zeros((48, 64, 3), np.uint8)
    return (hazed(black + 255, **settings) - hazed(black, **settings)).mean(axis=2) / 255


@pytest.mark.parametrize("pattern", ["homogeneous", "patchy"])
@pytest.mark.parametrize("density", THICKNESS)
@pytest.mark.parametrize("seed", range(3))
def test_haze_obeys_the_scattering_model_at_its_stated_thickness(density, pattern, seed):
    settings = {"density": density, "pattern": pattern, "seed": seed}
    t, clear = transmission(**settings), photo(seed)
    veil = hazed(np.zeros_like(clear), **settings)
    assert np.abs(hazed(clear, **settings) - (clear * t[..., None] + veil)).max() < 2
    low, high = THICKNESS[density]
    assert low - 0.03 < -np.log(t.clip(1 / 510)).mean() < high + 0.03


def test_homogeneous_haze_varies_only_with_depth_and_patchy_haze_also_across():
    even, patchy = transmission(), transmission(pattern="patchy")
    assert even.std(axis=1).max() < 0.005
    assert even[0].mean() < even[-1].mean() - 0.2
    assert patchy.std(axis=1).mean() > 0.1


def test_a_flat_depth_map_gives_even_haze():
    assert transmission(depth=np.ones((4, 4), np.float32)).std() < 0.005
