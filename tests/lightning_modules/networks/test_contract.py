"""What every registered dehazer promises."""

import pytest
import safetensors.torch
import skimage.data
import torch
import torch.nn.functional as F

from lightning_modules.networks import NETWORKS

# Options that make a dehazer quick to test. Any other is tested at its defaults.
SMALL = {
    "antn": {"width": 8},
    "cyclegan": {"width": 4, "blocks": 1},
    "dip": {"iterations": 2},
    "dncnn_vi": {"depth": 5, "width": 16},
    "ffa_net": {"blocks": 1},
    "ktdn": {"encoder": "tiny"},
    "routed": {"mild": "dcp", "dense": "aod_net", "width": 4},
}
# These need no training, or have a method of their own that their own tests cover.
NOT_PAIRED = {"clahe", "cyclegan", "dcp", "dip", "identity", "retinex", "routed"}
PAIRED = [name for name in NETWORKS.names() if name not in NOT_PAIRED]


def build(name, seed=0):
    torch.manual_seed(seed)
    return NETWORKS.build(name, SMALL.get(name))


def hazy_pair(side):
    """A photograph under haze that thickens towards the top, twice, since batch norms need a batch."""
    photo = torch.from_numpy(skimage.data.chelsea()).permute(2, 0, 1)[None] / 255
    clear = F.interpolate(photo, (side, side), mode="area")
    clear = torch.cat([clear, clear.flip(3)])
    transmission = torch.linspace(0.4, 0.7, side)[:, None]
    return clear * transmission + 0.9 * (1 - transmission), clear


def errors_in_training(network, hazy, clear, steps, rate=1e-3):
    """The mean squared error of each colour, before each step."""
    optimiser = torch.optim.Adam(network.parameters(), rate)
    for _ in range(steps):
        errors = (network.predict(hazy).image - clear).square().mean((0, 2, 3))
        yield errors.detach()
        optimiser.zero_grad()
        errors.mean().backward()
        optimiser.step()


@pytest.mark.parametrize("name", NETWORKS.names())
def test_any_size_comes_back_at_that_size(name):
    network = build(name).eval()
    for shape in [(1, 3, 1, 1), (2, 3, 5, 2), (1, 3, 37, 51)]:
        with torch.no_grad():
            output = network(torch.rand(shape))
        assert output.shape == shape
        assert output.isfinite().all()


@pytest.mark.parametrize("name", NETWORKS.names())
def test_black_and_white_images_stay_finite(name):
    with torch.no_grad():
        assert build(name).eval()(torch.stack([torch.zeros(3, 9, 9), torch.ones(3, 9, 9)])).isfinite().all()


@pytest.mark.parametrize("name", NETWORKS.names())
def test_a_saved_and_loaded_copy_agrees(name):
    original, copy = build(name, seed=0), build(name, seed=1)
    hazy, _ = hazy_pair(17)
    with torch.no_grad():
        original(hazy)  # Moves the batch norms' statistics.
        copy.load_state_dict(safetensors.torch.load(safetensors.torch.save(original.state_dict())))
        assert torch.equal(copy.eval()(hazy), original.eval()(hazy))


@pytest.mark.parametrize("name", NETWORKS.names())
def test_the_first_line_of_the_docstring_describes_it(name):
    assert NETWORKS[name].__doc__.splitlines()[0].endswith(".")


@pytest.mark.parametrize("name", NETWORKS.names())
def test_its_parts_say_whether_it_learns_from_pairs(name):
    methods = {part.method for part in build(name).parts().values()}
    assert (name in PAIRED) == (methods in ({"supervised"}, {"teacher", "distilled"}))


@pytest.mark.parametrize("name", PAIRED)
def test_every_parameter_gets_a_finite_gradient(name):
    """Distributed training fails on a parameter that gets none."""
    network = build(name)
    hazy, clear = hazy_pair(19)
    hazy[1] = 1  # A blank sky has no variance to divide by.
    prediction = network.predict(hazy)
    (F.l1_loss(prediction.image, clear) + sum(image.mean() for image in prediction.smaller)).backward()
    for label, parameter in getattr(network, "student", network).named_parameters():
        assert parameter.grad is not None, label
        assert parameter.grad.isfinite().all(), label


@pytest.mark.parametrize("name", PAIRED)
def test_a_pair_is_overfitted(name):
    hazy, clear = hazy_pair(16)
    # DehazeNet chooses only a smoothed transmission, under an airlight that it cannot learn.
    target = F.mse_loss(hazy, clear) / (4 if name == "dehaze_net" else 10)
    # ConvIR has no norms on its main path, and its authors train it gently.
    errors = errors_in_training(build(name), hazy, clear, steps=300, rate=3e-4 if name == "convir" else 1e-3)
    assert any(error.mean() < target for error in errors)


@pytest.mark.parametrize("name", ["antn", "aod_net", "dehaze_net", "ffa_net", "gunet", "ld_net"])
def test_every_colour_learns_on_ten_seeds_of_ten(name):
    hazy, clear = hazy_pair(16)
    third = (hazy - clear).square().mean((0, 2, 3)) / 3
    for seed in range(10):
        errors = errors_in_training(build(name, seed), hazy, clear, steps=100)
        assert any((error < third).all() for error in errors), seed


@pytest.mark.parametrize("name", ["aod_net", "ld_net"])
def test_an_output_driven_to_pure_white_recovers(name):
    network, (hazy, clear) = build(name), hazy_pair(16)
    network.layers[-1].bias.data.fill_(-0.5)
    assert network(hazy).eq(1).all()
    assert any(
        error.mean() < F.mse_loss(hazy, clear) for error in errors_in_training(network, hazy, clear, 200)
    )


@pytest.mark.parametrize("name", sorted(set(PAIRED) - {"antn", "dehaze_net", "dncnn_vi", "ktdn"}))
def test_training_starts_near_the_input(name):
    """The exceptions start from a physical estimate, or have no path from input to output."""
    hazy, _ = hazy_pair(16)
    with torch.no_grad():
        assert F.l1_loss(build(name)(hazy), hazy) < 0.03
