import numpy as np
import pytest
import pytorch_msssim
import torch
from scipy import ndimage
from skimage import color, data

from data_shards.errors import InputError
from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison
from lightning_modules.losses.weighted import WeightedLoss

WITHOUT_BACKBONE = [name for name in LOSSES.names() if "backbone" not in LOSSES.option_names(name)]


def comparison(height=24, width=32):
    photo = torch.from_numpy(data.astronaut()[100 : 100 + height, 150 : 150 + width]).permute(2, 0, 1) / 255
    clear = torch.stack([photo, 1 - photo])
    hazy = 0.5 * clear + 0.45
    noise = torch.randn(clear.shape, generator=torch.Generator().manual_seed(0))
    output = ((clear + hazy) / 2 + 0.05 * noise).requires_grad_()
    return Comparison(output, clear, hazy, output.bfloat16(), clear.bfloat16())


def spectrum_error(output, clear):
    difference = np.fft.fft2(output) - np.fft.fft2(clear)
    return np.abs([difference.real, difference.imag]).mean()


def edge_error(output, clear):
    first, second = (ndimage.laplace(image, axes=(2, 3))[..., 1:-1, 1:-1] for image in (output, clear))
    return np.abs(first - second).mean()


def chroma_error(output, clear):
    difference = (color.rgb2ypbpr(output, channel_axis=1) - color.rgb2ypbpr(clear, channel_axis=1))[:, 1:]
    return np.abs(difference.reshape(2, 2, 6, 4, 8, 4).mean((3, 5))).mean()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("l1", lambda output, clear: np.abs(output - clear).mean()),
        ("mse", lambda output, clear: np.square(output - clear).mean()),
        ("charbonnier", lambda output, clear: np.sqrt((output - clear) ** 2 + 1e-6).mean()),
        ("fft", spectrum_error),
        ("laplacian", edge_error),
        ("colour", chroma_error),
    ],
)
def test_loss_matches_its_definition(name, reference):
    pair = comparison()
    expected = reference(pair.output.detach().double().numpy(), pair.clear.double().numpy())
    assert LOSSES.build(name)(pair).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("name", "side"), [("ssim", 33), ("ms_ssim", 176)])
def test_structural_losses_and_their_gradients_match_pytorch_msssim(name, side):
    pair = comparison(side, side + 16)
    ours = LOSSES.build(name)(pair)
    reference = 1 - getattr(pytorch_msssim, name)(pair.output.double(), pair.clear.double(), data_range=1)
    assert ours.item() == pytest.approx(reference.item(), abs=1e-5)
    found, expected = (torch.autograd.grad(loss, pair.output)[0] for loss in (ours, reference))
    assert (found - expected).norm() < 1e-3 * expected.norm()


def test_ms_ssim_on_a_small_crop_shares_the_exponents_among_the_scales_that_fit():
    output, clear = torch.full((1, 3, 43, 50), 0.3), torch.full((1, 3, 43, 50), 0.6)
    luminance = (2 * 0.3 * 0.6 + 1e-4) / (0.3**2 + 0.6**2 + 1e-4)
    loss = LOSSES.build("ms_ssim")(Comparison(output, clear, clear))
    assert loss.item() == pytest.approx(1 - luminance ** (0.2856 / (0.0448 + 0.2856)), abs=1e-4)


def test_ms_ssim_recovers_from_an_inverted_image():
    pair, loss = comparison(48, 48), LOSSES.build("ms_ssim")
    output = (1 - pair.clear).requires_grad_()
    optimiser = torch.optim.Adam([output], 0.03)
    for _ in range(80):
        optimiser.zero_grad()
        value = loss(Comparison(output, pair.clear, pair.hazy))
        value.backward()
        optimiser.step()
    assert value < 0.2


def test_colour_ignores_brightness_and_sees_lost_colour():
    pair, loss = comparison(), LOSSES.build("colour")
    assert loss(Comparison(pair.clear + 0.2, pair.clear, pair.hazy)) < 1e-6
    assert (
        loss(Comparison(pair.clear.mean(1, keepdim=True).expand_as(pair.clear), pair.clear, pair.hazy)) > 0.01
    )


def test_feature_transfer_moves_the_student_and_not_the_teacher():
    student = torch.tensor([1.0, 5.0], dtype=torch.bfloat16, requires_grad=True)
    teacher = torch.tensor([2.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    image = torch.zeros(1, 3, 1, 1)
    loss = LOSSES.build("feature_transfer")(Comparison(image, image, image, student, teacher))
    loss.backward()
    assert (loss.item(), student.grad.tolist(), teacher.grad) == (2, [-0.5, 0.5], None)
    with pytest.raises(InputError, match="teacher"):
        LOSSES.build("feature_transfer")(Comparison(image, image, image))


@pytest.mark.parametrize("name", WITHOUT_BACKBONE)
def test_every_loss_gives_a_float32_gradient_on_its_smallest_crop_under_autocast(name):
    loss = WeightedLoss({name: {"weight": 1}})
    pair = comparison(loss.smallest_side, loss.smallest_side)
    with torch.autocast("cpu"):
        value = loss(pair)
    assert (value.dtype, value.shape, value) == (torch.float32, (), loss(pair))
    assert 0 < torch.autograd.grad(value, pair.output)[0].abs().sum() < torch.inf


@pytest.mark.parametrize("name", WITHOUT_BACKBONE)
def test_a_perfect_output_is_a_resting_point(name):
    pair = comparison()
    output = pair.clear.clone().requires_grad_()
    value = LOSSES.build(name)(Comparison(output, pair.clear, pair.hazy, output, pair.clear))
    assert value.item() == pytest.approx(1e-3 if name == "charbonnier" else 0, abs=1e-7)
    assert torch.autograd.grad(value, output)[0].abs().max() < 1e-7


def test_terms_are_summed_with_their_weights_and_options():
    loss = WeightedLoss({"mse": {"weight": 2}, "charbonnier": {"weight": 0.5, "epsilon": 0.4}})
    clear = torch.zeros(1, 3, 2, 2)
    assert loss(Comparison(clear + 0.3, clear, clear)).item() == pytest.approx(2 * 0.09 + 0.5 * 0.5)


def test_a_term_of_weight_zero_is_not_built_and_demands_nothing():
    idle = {"weight": 0}
    loss = WeightedLoss(
        {
            "l1": {"weight": 1},
            "ssim": idle,
            "feature_transfer": idle,
            "perceptual": {**idle, "backbone": "none"},
        }
    )
    assert (loss.smallest_side, loss.needs_teacher) == (1, False)
    loss = WeightedLoss({"ssim": {"weight": 1}, "feature_transfer": {"weight": 1}})
    assert (loss.smallest_side, loss.needs_teacher) == (11, True)


@pytest.mark.parametrize(
    ("terms", "field", "message"),
    [
        ({"simm": {"weight": 0}}, ("simm",), "Did you mean 'ssim'"),
        ({"l1": {"weight": -1}}, ("l1", "weight"), "greater than or equal to 0"),
        ({"l1": {"weight": float("nan")}}, ("l1", "weight"), "finite"),
        ({"l1": {}}, ("l1", "weight"), "required"),
        ({"charbonnier": {"weight": 1, "eps": 1}}, ("charbonnier", "eps"), "epsilon"),
        ({"perceptual": {"weight": 1, "backbone": "vgg99"}}, ("perceptual", "backbone"), "vgg99"),
        ({"l1": {"weight": 0}}, (), "above 0"),
    ],
)
def test_a_mistake_names_its_term(terms, field, message):
    with pytest.raises(InputError, match=message) as failure:
        WeightedLoss(terms)
    assert failure.value.field == field
