"""Each network against its description, and what it refuses to be trained on."""

import numpy as np
import pytest
import scipy.ndimage
import torch

from data_shards.errors import InputError
from lightning_modules.dehazer import TrainingShape
from lightning_modules.networks import NETWORKS


def shapes_only(name, options=None):
    with torch.device("meta"):
        return NETWORKS.build(name, options)


# The authors' parameters, and the entries of their state dict where those are known.
@pytest.mark.parametrize(
    ("name", "options", "parameters", "entries"),
    [
        ("aod_net", {}, 1_761, 10),
        ("convir", {}, 5_530_505, None),
        ("convir", {"variant": "b"}, 8_630_665, None),
        ("convir", {"variant": "l"}, 14_830_985, None),
        ("dea_net", {}, 3_653_377, 388),
        ("dehaze_net", {}, 8_305, 10),
        ("dehazeformer", {}, 687_404, 258),
        ("dehazeformer", {"variant": "s"}, 1_284_884, 496),
        ("dehazeformer", {"variant": "b"}, 2_517_612, 972),
        ("dehazeformer", {"variant": "d"}, 4_983_068, 1_924),
        ("dehazeformer", {"variant": "w"}, 9_686_724, 972),
        ("dehazeformer", {"variant": "m"}, 4_635_952, 710),
        ("dehazeformer", {"variant": "l"}, 25_451_652, 1_004),
        ("dncnn_vi", {"k": 0.5}, 555_137, 34),
        ("dncnn_vi", {"k": 0.5, "batch_norm": True}, 557_057, 109),
        ("ffa_net", {}, 4_455_913, 704),
        ("ffa_net", {"blocks": 1}, 379_939, None),
        ("ffa_net", {"blocks": 20}, 4_682_356, None),
        ("gunet", {}, 844_899, 236),
        ("gunet", {"variant": "s"}, 1_477_059, 444),
        ("gunet", {"variant": "b"}, 2_741_379, 860),
        ("gunet", {"variant": "d"}, 5_270_019, 1_692),
        ("ktdn", {}, 49_351_930, 990),
        ("ld_net", {}, 30_187, 16),
        ("mb_taylorformer", {}, 2_676_520, None),
        ("mb_taylorformer", {"variant": "l"}, 7_432_472, None),
        ("mix_dehaze_net", {}, 1_622_950, None),
        ("mix_dehaze_net", {"variant": "s"}, 3_164_944, None),
        ("mix_dehaze_net", {"variant": "b"}, 6_248_932, None),
        ("mix_dehaze_net", {"variant": "l"}, 12_416_908, None),
    ],
)
def test_sizes_are_the_authors(name, options, parameters, entries):
    network = shapes_only(name, options)
    assert network.parameter_count() == parameters
    assert entries in (None, len(network.published_part().state_dict()))


def test_dea_net_trains_all_five_branches():
    assert sum(parameter.numel() for parameter in shapes_only("dea_net").parameters()) == 7_789_313


@pytest.mark.parametrize(
    ("name", "refused", "accepted"),
    [
        ("convir", 224, 240),
        ("dea_net", 12, 16),
        ("dehazeformer", 24, 28),
        ("dncnn_vi", 9, 10),
        ("gunet", 16, 24),
        ("ktdn", 16, 32),
        ("mb_taylorformer", 8, 16),
        ("mix_dehaze_net", 36, 40),
    ],
)
def test_a_crop_too_small_is_refused(name, refused, accepted):
    network = shapes_only(name)
    network.check_training(TrainingShape(accepted, accepted, 2, quarter_turns=True))
    with pytest.raises(InputError, match="crop of at least") as error:
        network.check_training(TrainingShape(refused, refused, 2, quarter_turns=True))
    assert error.value.field == ("crop",)


def test_convir_refuses_a_batch_of_one():
    with pytest.raises(InputError, match="at least 2") as error:
        shapes_only("convir").check_training(TrainingShape(256, 256, 1, quarter_turns=False))
    assert error.value.field == ("batch",)


def test_convir_also_predicts_at_a_quarter_and_half_size():
    prediction = NETWORKS.build("convir").predict(torch.rand(2, 3, 24, 20))
    assert [image.shape for image in prediction.smaller] == [(2, 3, 6, 5), (2, 3, 12, 10)]


def test_ffa_net_adds_the_standardised_input():
    network = NETWORKS.build("ffa_net", {"blocks": 1})
    for parameter in network.output.parameters():
        parameter.data.zero_()
    output = network(torch.tensor([0.78, 0.60, 0.428]).reshape(1, 3, 1, 1))
    assert output.flatten().tolist() == pytest.approx([1, 0, -1], abs=1e-5)


def test_dncnn_vi_with_a_silent_denoiser_is_the_studys_formula():
    network = NETWORKS.build("dncnn_vi", {"k": 0.7, "depth": 3, "width": 4})
    network.denoiser[-1].weight.data.zero_()
    hazy = np.random.default_rng(0).random((3, 20, 20), np.float32)
    depth = (hazy.min(0) - hazy.min(0).min()) / np.ptp(hazy.min(0))
    light = np.sort(hazy.reshape(3, -1))[:, -4:].mean(1)[:, None, None]
    with torch.no_grad():
        maps, output = network.maps(torch.tensor(hazy)[None]), network(torch.tensor(hazy)[None])
    np.testing.assert_allclose(maps.depth[0, 0], depth, atol=1e-6)
    np.testing.assert_allclose(maps.transmission[0, 0], 1 - 0.7 * depth, atol=1e-6)
    np.testing.assert_allclose(output[0], (hazy - light) / (1 - 0.7 * depth) + light, atol=1e-5)


def test_dehaze_net_pads_as_matlab_does():
    layer = NETWORKS.build("dehaze_net").output
    x = torch.rand(1, 48, 7, 9)
    with torch.no_grad():
        # SciPy's "reflect" repeats the edge, and this origin puts two taps of six before the pixel.
        channels = [
            scipy.ndimage.correlate(channel.numpy(), kernel.numpy(), mode="reflect", origin=-1)
            for channel, kernel in zip(x[0], layer.weight[0], strict=True)
        ]
        np.testing.assert_allclose(layer(x)[0, 0], sum(channels) + layer.bias.item(), rtol=1e-4)
