"""Each layer against a library, or against its definition written as plain loops."""

import math
from itertools import product

import numpy as np
import pytest
import scipy.ndimage
import torch
import torch.nn.functional as F
from torchvision.ops import deform_conv2d

from lightning_modules.layers.haze_physics import airlight, box_mean, dark_channel, guided_filter, recover
from lightning_modules.layers.inward_clamp import inward_clamp
from lightning_modules.layers.padding import mirror
from lightning_modules.layers.regions import Regions
from lightning_modules.layers.selective_fusion import SelectiveFusion
from lightning_modules.networks.convir import DynamicFilter
from lightning_modules.networks.dea_net import DetailConvolution
from lightning_modules.networks.dehazeformer import WindowAttention
from lightning_modules.networks.mb_taylorformer import DeformableDepthwise, TaylorAttention, taylor_attention


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_mirroring_agrees_with_numpy_however_far_it_reaches(mode):
    for length, before, after in product((1, 2, 5), (0, 3, 11), (0, 1, 12)):
        padded = mirror(
            torch.arange(length), 0, before, before + length + after, repeat_edge=mode == "symmetric"
        )
        assert padded.tolist() == np.pad(np.arange(length), (before, after), mode).tolist()


@pytest.mark.parametrize(("slope", "gradient"), [(1, [0, 1, 1]), (-1, [-1, -1, 0])])
def test_a_clamped_value_is_only_pulled_back_into_range(slope, gradient):
    x = torch.tensor([-1, 0.5, 2], requires_grad=True)
    with torch.enable_grad():
        clamped = inward_clamp(x, 0, 1)
        (slope * clamped).sum().backward()
    assert clamped.tolist() == [0, 0.5, 1]
    assert x.grad.tolist() == gradient


def test_the_dark_channel_agrees_with_scipy():
    image = torch.rand(1, 3, 20, 31)
    expected = scipy.ndimage.minimum_filter(image[0].numpy().min(0), 15, mode="nearest")
    np.testing.assert_array_equal(dark_channel(image)[0, 0], expected)


def test_a_small_image_still_has_an_airlight():
    image = torch.rand(1, 3, 4, 4) / 2
    image[0, :, 1, 2] = torch.tensor([0.7, 0.8, 0.9])
    assert airlight(image, dark_channel(image, 0)).flatten().tolist() == pytest.approx([0.7, 0.8, 0.9])


@pytest.mark.parametrize("radius", [0, 2, 50])
def test_a_box_mean_counts_only_pixels_inside_the_image(radius):
    image = torch.rand(1, 2, 7, 9)
    expected = torch.empty_like(image)
    for row, column in product(range(7), range(9)):
        box = image[
            ..., max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1
        ]
        expected[..., row, column] = box.mean((2, 3))
    torch.testing.assert_close(box_mean(image, radius), expected)


def test_the_guided_filter_keeps_what_is_linear_in_its_guide_and_smooths_the_rest():
    guide = torch.rand(1, 1, 40, 40)
    noisy = 0.5 * guide + 0.2 + 0.1 * torch.randn_like(guide)
    assert F.l1_loss(guided_filter(guide, noisy, 10, 1e-6), 0.5 * guide + 0.2) < 0.01


def test_recovery_undoes_the_scattering_model():
    clear, transmission, light = torch.rand(1, 3, 4, 4), 0.2 + torch.rand(1, 1, 4, 4) / 2, torch.tensor(0.9)
    torch.testing.assert_close(
        recover(clear * transmission + light * (1 - transmission), transmission, light), clear
    )


def test_regions_agree_with_pooling_and_bilinear_enlargement():
    image = torch.rand(2, 3, 10, 7)
    regions = Regions(3, 2, like=image)
    # Repeating each pixel makes every region a whole number of them.
    means = F.adaptive_avg_pool2d(F.interpolate(image, scale_factor=(3, 2)), (3, 2))
    torch.testing.assert_close(regions.mean(image), means)
    torch.testing.assert_close(regions.spread(means), F.interpolate(means, (10, 7), mode="bilinear"))


def test_selective_fusion_gives_the_first_weights_to_the_first_branch():
    fusion = SelectiveFusion(2)
    fusion.squeeze[0].weight.fill_(1)
    fusion.excite[0].weight.copy_(torch.tensor([9.0, 0, 0, 9]).reshape(4, 1, 1, 1))
    fused = fusion(torch.full((1, 2, 1, 1), 1.0), torch.full((1, 2, 1, 1), 2.0))
    assert fused.flatten().tolist() == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("branch", "kernel"),
    [
        ("central", [[1, 2, 3], [4, -40, 6], [7, 8, 9]]),
        ("horizontal", [[1, 0, -1], [2, 0, -2], [3, 0, -3]]),
        ("vertical", [[1, 2, 3], [0, 0, 0], [-1, -2, -3]]),
        ("angular", [[-3, 1, 1], [-3, 0, 3], [-1, -1, 3]]),
    ],
)
def test_each_difference_convolution_has_its_worked_kernel(branch, kernel):
    layer = DetailConvolution(1)
    for parameter in layer.parameters():
        parameter.zero_()
    weight = layer.differences[branch].weight
    weight.copy_(torch.arange(1, weight.numel() + 1).reshape(weight.shape))
    layer.differences[branch].bias.fill_(0.5)
    impulse = F.pad(torch.ones(1, 1, 1, 1), (1, 1, 1, 1))
    assert (layer(impulse)[0, 0].flip(0, 1) - 0.5).tolist() == kernel


@pytest.mark.parametrize(("shifted", "padding"), [(False, (0, 3, 0, 7)), (True, (4, 7, 4, 3))])
def test_window_attention_agrees_with_attending_in_each_window(shifted, padding):
    layer, x = WindowAttention(heads=2, shifted=shifted), torch.randn(2, 18, 9, 13)
    padded = F.pad(x, padding, mode="reflect")
    places = list(product(range(8), repeat=2))
    offsets = [
        [
            [math.copysign(math.log1p(abs(a - b)), a - b) for a, b in zip(query, key, strict=True)]
            for key in places
        ]
        for query in places
    ]
    bias = layer.position_bias(torch.tensor(offsets))
    expected = torch.empty_like(padded[:, :6])
    for head, top, left in product(range(2), range(0, padded.shape[2], 8), range(0, padded.shape[3], 8)):
        window = np.s_[:, 3 * head : 3 * head + 3, top : top + 8, left : left + 8]
        tokens = [part[window].flatten(2).mT for part in padded.chunk(3, 1)]
        expected[window] = F.scaled_dot_product_attention(*tokens, bias[..., head]).mT.unflatten(2, (8, 8))
    shift = padding[0]
    torch.testing.assert_close(layer(x), expected[..., shift : shift + 9, shift : shift + 13])


def test_taylor_attention_agrees_with_weighing_every_pair_of_pixels():
    layer, x = TaylorAttention(width=8, heads=4), torch.randn(1, 8, 5, 6)
    layer.head_scales.uniform_(0.5, 2)
    heads = []
    for head in range(4):
        query, key, value = (
            part[0, 2 * head : 2 * head + 2] for part in layer.query_key_value(x).chunk(3, 1)
        )
        query, key = (vectors / vectors.norm(dim=0) / 2 for vectors in (query, key))
        weights = 1 + query.flatten(1).T @ key.flatten(1)
        attended = value.flatten(1) @ (weights / weights.sum(1, keepdim=True)).T
        gates, own = layer.gates[head // 2], slice(head % 2, head % 2 + 1)
        gate = F.conv2d(torch.cat([query, key]), gates.weight[own], gates.bias[own], padding="same").sigmoid()
        heads.append(attended.reshape(2, 5, 6) * gate * layer.head_scales[head])
    torch.testing.assert_close(layer(x), layer.output(torch.cat(heads)[None]))


def test_taylor_attention_survives_half_precision_on_a_large_image():
    vectors = torch.full((1, 1, 400 * 400), 0.5, dtype=torch.float16)
    with torch.autocast("cpu", torch.float16):
        torch.testing.assert_close(taylor_attention(vectors, vectors, vectors), vectors.float())


def test_the_deformable_convolution_agrees_with_torchvision():
    layer, x, offsets = DeformableDepthwise(4), torch.randn(2, 4, 7, 9), 6 * torch.rand(2, 18, 7, 9) - 3
    torch.testing.assert_close(layer(x, offsets), deform_conv2d(x, offsets, layer.weight, padding=1))


@pytest.mark.parametrize(("axes", "kernel"), [((2, 3), (3, 3)), ((3,), (1, 3)), ((2,), (3, 1))])
def test_a_dynamic_filter_is_a_dilated_convolution_with_predicted_taps(axes, kernel):
    layer, x = DynamicFilter(16, dilation=2, axes=axes).eval(), torch.randn(1, 16, 6, 7)
    for vector in (layer.low, layer.high, layer.contrast):
        vector.normal_()
    taps = layer.taps(x.mean((2, 3), keepdim=True)).tanh().reshape(8, 1, *kernel).repeat_interleave(2, 0)
    padded = F.pad(x, [kernel[1] - 1] * 2 + [kernel[0] - 1] * 2, mode="reflect")
    filtered = F.conv2d(padded, taps, dilation=2, groups=16)
    low = filtered + layer.contrast * (filtered - x.mean(axes, keepdim=True))
    torch.testing.assert_close(layer(x), x + layer.high * x + layer.low * low)
