import pytest
import torch

from data_shards.errors import InputError
from lightning_modules.dehazer import TrainingShape
from lightning_modules.networks import NETWORKS


def antn(grid, **options):
    torch.manual_seed(0)
    return NETWORKS.build("antn", {"grid": grid, "width": 8, **options}).eval()


def slope(side=96):
    """Haze that thickens from left to right."""
    return torch.linspace(0.2, 0.9, side).expand(1, 3, side, side)


def test_the_grid_is_rows_by_columns():
    across, _ = antn("1x3").estimate(slope())
    down, _ = antn("3x1").estimate(slope())
    assert across[0, 0, 0, -1] - across[0, 0, 0, 0] > 0.4
    assert down.max() - down.min() < 1e-5


def test_a_cell_size_is_the_grid_that_it_makes():
    image = torch.rand(1, 3, 64, 90)
    assert torch.equal(antn("32px")(image), antn("2x3")(image))


@pytest.mark.parametrize("grid", ["3x3", "1x3", "24px"])
def test_no_seam_shows_between_regions(grid):
    network = antn(grid)
    with torch.no_grad():
        network.output.weight *= 100  # As large as in a trained network.
        row = network(slope())[0, :, 48, 12:-12]
    # Regions pasted side by side would put a step of about 0.1 into this ramp.
    assert row.diff(n=2).abs().max() < 0.005


def test_airlight_comes_from_the_haziest_pixels():
    image = torch.full((1, 3, 64, 64), 0.3)
    sky = torch.tensor([0.8, 0.85, 0.9])
    image[0, :, :32] = sky[:, None, None]
    haze, estimate = antn("1x1", strength=0.9).estimate(image)
    assert haze.mean().item() == pytest.approx((25 * 0.8 + 39 * 0.3) / 64)  # The window erodes 7 rows of sky.
    torch.testing.assert_close(estimate[0, :, 0, 0], sky)


def test_repeats_share_their_weights():
    assert antn("3x3", repeats=1).parameter_count() == antn("3x3", repeats=5).parameter_count()


@pytest.mark.parametrize("grid", ["3", "0x3", "3x", "3x3x3", "0px", "px", 3, None])
def test_a_malformed_grid_is_refused(grid):
    with pytest.raises(InputError, match="rows x columns") as error:
        antn(grid)
    assert error.value.field == ("grid",)


@pytest.mark.parametrize(
    ("grid", "turns", "field"),
    [
        ("9x1", False, ("model", "grid")),
        ("4px", False, ("model", "grid")),
        ("65px", False, ("model", "grid")),
        ("3x1", True, ("augment",)),
    ],
)
def test_a_grid_that_cannot_be_trained_is_refused(grid, turns, field):
    with pytest.raises(InputError, match=grid) as error:
        antn(grid).check_training(TrainingShape(64, 64, 1, turns))
    assert error.value.field == field


@pytest.mark.parametrize(("grid", "turns"), [("8x8", True), ("32px", True), ("3x1", False)])
def test_an_accepted_grid_trains(grid, turns):
    network = antn(grid).train()
    network.check_training(TrainingShape(64, 64, 1, turns))
    network(torch.rand(1, 3, 64, 64)).mean().backward()
    assert network.compare[0].weight.grad.any()
