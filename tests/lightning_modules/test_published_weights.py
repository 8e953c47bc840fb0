import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import scipy.io
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities import AttributeDict

from data_shards.errors import InputError
from data_shards.images.decoding import decode
from lightning_modules.networks import NETWORKS
from lightning_modules.weights.published import load_published

MATLAB_SHAPES = {
    "ip": (48, 36),
    "conv1": (3, 25, 16),
    "conv3x3": (4, 9, 16),
    "conv5x5": (4, 25, 16),
    "conv7x7": (4, 49, 16),
}


def as_authors(tensors, prefix=""):
    """The same tensors in the same order, under other names."""
    return {f"{prefix}theirs.{index}": tensor for index, tensor in enumerate(tensors.values())}


def saved(content, folder, **options):
    torch.save(content, folder / "weights.pth", **options)
    return folder / "weights.pth"


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_the_published_aod_net_improves_real_hazy_images(real_data):
    network = NETWORKS.build("aod_net")
    load_published(network, real_data / "weights/aod_net.pth")
    gains = []
    for path in sorted((real_data / "Dense_Haze_NTIRE19").rglob("*_hazy.*")):
        hazy, clear = (
            torch.from_numpy(decode(file.read_bytes())).permute(2, 0, 1)[None] / 255
            for file in (path, next(path.parents[1].rglob(path.name.replace("hazy", "GT"))))
        )
        with torch.no_grad():
            gains.append(
                10 * torch.log10(F.mse_loss(hazy, clear) / F.mse_loss(network(hazy).clamp(0, 1), clear))
            )
    assert np.mean(gains) > 2


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("key", [None, "model", "state_dict", "params"])
def test_every_wrapping_loads_by_order(tmp_path, key, zipped):
    source, network = NETWORKS.build("ld_net"), NETWORKS.build("ld_net")
    tensors = as_authors(source.state_dict(), "module.")
    content = (
        {key: tensors, "max_psnr": np.float64(36.39), "losses": np.ones(3, np.float32)} if key else tensors
    )
    load_published(network, saved(content, tmp_path, _use_new_zipfile_serialization=zipped))
    assert_same(network, source)


def test_scores_saved_by_numpy_1_do_not_stop_loading(tmp_path):
    source, network = NETWORKS.build("aod_net"), NETWORKS.build("aod_net")
    path = saved({"model": as_authors(source.state_dict()), "max_psnr": np.float64(1)}, tmp_path)
    with zipfile.ZipFile(path) as new, zipfile.ZipFile(tmp_path / "old.pk", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    load_published(network, tmp_path / "old.pk")
    assert_same(network, source)


def test_our_own_names_load_in_any_order(tmp_path):
    source, network = NETWORKS.build("gunet"), NETWORKS.build("gunet")
    safetensors.torch.save_file(source.state_dict(), tmp_path / "own.safetensors")
    load_published(network, tmp_path / "own.safetensors")
    assert_same(network, source)


def test_foreign_names_without_an_order_are_refused(tmp_path):
    network = NETWORKS.build("aod_net")
    safetensors.torch.save_file(as_authors(network.state_dict()), tmp_path / "theirs.safetensors")
    with pytest.raises(InputError, match="no order"):
        load_published(network, tmp_path / "theirs.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda tensors: tensors.update({"theirs.4": torch.ones(3, 6, 3, 3)}),
            r"'theirs.4' has shape \(3, 6, 3, 3\).*\(3, 6, 5, 5\)",
        ),
        (lambda tensors: tensors.pop("theirs.9"), "ends after 9 tensors, with nothing for 'layers.4.bias'"),
        (lambda tensors: tensors.update(extra=torch.ones(1)), "no place for 'extra'"),
        (lambda tensors: tensors["theirs.9"].fill_(torch.nan), "'theirs.9' holds values that are not finite"),
    ],
)
def test_the_first_mismatch_is_named_and_nothing_is_loaded(tmp_path, change, message):
    tensors, network = as_authors(NETWORKS.build("aod_net").state_dict()), NETWORKS.build("aod_net")
    before = network.layers[0].weight.clone()
    change(tensors)
    with pytest.raises(InputError, match=message):
        load_published(network, saved(tensors, tmp_path))
    assert torch.equal(network.layers[0].weight, before)


def test_another_variant_under_our_own_names_is_refused(tmp_path):
    path = saved(NETWORKS.build("gunet").state_dict(), tmp_path)
    with pytest.raises(InputError, match=r"lacks 'stages\.0\.2\.norm\.weight'"):
        load_published(NETWORKS.build("gunet", {"variant": "s"}), path)


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(InputError, match="could run code"):
        load_published(NETWORKS.build("aod_net"), saved({"model": MakesAFile()}, tmp_path))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("suffix", [".pth", ".safetensors", ".mat"])
@pytest.mark.parametrize("content", [None, b"", b"<html>Quota exceeded</html>", b"PK\x03\x04 cut short"])
def test_a_missing_or_damaged_file_is_named(tmp_path, suffix, content):
    path = tmp_path / f"download{suffix}"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=path.name):
        load_published(NETWORKS.build("aod_net"), path)


@pytest.mark.parametrize("content", [{}, {"epoch": 3}, [1], torch.ones(3)])
def test_a_file_without_a_state_dict_is_refused(tmp_path, content):
    with pytest.raises(InputError, match="holds no state dict"):
        load_published(NETWORKS.build("aod_net"), saved(content, tmp_path))


def test_dea_net_loads_fused_kernels(tmp_path):
    source, network = NETWORKS.build("dea_net"), NETWORKS.build("dea_net")
    fused = {name: tensor for name, tensor in source.state_dict().items() if "differences" not in name}
    assert len(fused) == 196
    load_published(network, saved(as_authors(fused), tmp_path))
    x, layer = torch.rand(1, 64, 5, 5), "half_decoder.3.detail"
    expected = F.conv2d(x, fused[f"{layer}.plain.weight"], fused[f"{layer}.plain.bias"], padding=1)
    torch.testing.assert_close(network.get_submodule(layer)(x), expected)


@pytest.mark.parametrize(
    ("name", "options", "part"),
    [("ktdn", {"encoder": "tiny"}, "student"), ("dncnn_vi", {"width": 4}, "denoiser")],
)
def test_a_checkpoint_of_one_part_fills_that_part(tmp_path, name, options, part):
    source, network = getattr(NETWORKS.build(name, options), part), NETWORKS.build(name, options)
    load_published(network, saved(as_authors(source.state_dict()), tmp_path))
    assert_same(getattr(network, part), source)


def test_dehaze_net_loads_matlabs_column_major_kernels(tmp_path):
    random, arrays = np.random.default_rng(0), {}
    for layer, shape in MATLAB_SHAPES.items():
        arrays |= {f"weights_{layer}": random.random(shape), f"biases_{layer}": random.random(shape[2:])}
    scipy.io.savemat(tmp_path / "dehaze.mat", arrays)
    network = NETWORKS.build("dehaze_net")
    load_published(network, tmp_path / "dehaze.mat")
    assert network.features.weight[7, 2, 1, 3].item() == pytest.approx(
        arrays["weights_conv1"][2, 1 + 5 * 3, 7]
    )


def test_dehaze_net_computes_the_published_transmission(tmp_path):
    """With only biases before it, the last layer sums its weights."""
    arrays = {f"weights_{layer}": np.zeros(shape) for layer, shape in MATLAB_SHAPES.items()}
    arrays |= {f"biases_{layer}": np.full(shape[2:], 0.25) for layer, shape in MATLAB_SHAPES.items()}
    scipy.io.savemat(tmp_path / "dehaze.mat", arrays | {"weights_ip": np.full((48, 36), 1 / (48 * 36))})
    network = NETWORKS.build("dehaze_net")
    load_published(network, tmp_path / "dehaze.mat")
    assert (network.transmission(torch.rand(1, 3, 4, 4)) - 0.5).abs().max() < 1e-3


def under(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def with_buffer(seed):
    """A network with buffers, which many scripts leave out of their averages."""
    torch.manual_seed(seed)
    network = NETWORKS.build("ld_net")
    network.register_buffer("calls", torch.tensor(5.0))
    return network


LIGHTNING = {"pytorch-lightning_version": "2.6.6", "hyper_parameters": AttributeDict(root=Path("data"))}
ONE = torch.tensor(1)


@pytest.mark.parametrize(
    "save",
    [
        *(
            lambda own, key=key: {key: own, "epoch": 3, "args": Namespace(lr=0.1)}
            for key in (
                "model_state_dict",
                "model_state",
                "net",
                "netG",
                "generator",
                "weights",
                "params_ema",
            )
        ),
        lambda own: {"checkpoint": {"network": as_authors(own)}, "optimizer": {"state": {0: own}}},
        lambda own: under("module._orig_mod", dict(reversed(own.items()))),
        lambda own: {"n_averaged": ONE, **under("module", own)},
        lambda own: {"generator": own, "discriminator": {"weight": torch.ones(2)}},
        lambda own: {**LIGHTNING, "state_dict": under("unet", dict(reversed(own.items())))},
        lambda own: {**LIGHTNING, "state_dict": {**under("unet", own), "loss.vgg.weight": torch.ones(2)}},
        lambda own: {"model": own, "swa": {"n_averaged": 0 * ONE, **with_buffer(1).state_dict()}},
    ],
)
def test_the_usual_keys_load(tmp_path, save):
    source, network = with_buffer(0), with_buffer(2)
    load_published(network, saved(save(source.state_dict()), tmp_path))
    assert_same(network, source)


def parameters(tensors):
    return {name: tensor for name, tensor in tensors.items() if name != "calls"}


@pytest.mark.parametrize(
    ("key", "save"),
    [
        ("params_ema", lambda raw, mean: {"params": raw, "params_ema": mean}),
        (
            "state_dict_ema",
            lambda raw, mean: {"state_dict": as_authors(raw), "state_dict_ema": as_authors(mean)},
        ),
        ("modelEMA", lambda raw, mean: {"net": raw, "modelEMA": under("module", mean)}),
        (
            "swa_model",
            lambda raw, mean: {"model": raw, "swa_model": {"n_averaged": ONE, **under("module", mean)}},
        ),
        (
            "ema_helper",
            lambda raw, mean: {"state_dict": under("module", raw), "ema_helper": parameters(mean)},
        ),
        (
            "ema/shadow_params",
            lambda raw, mean: {
                "model": raw,
                "ema": {"decay": 0.9, "shadow_params": [*parameters(mean).values()]},
            },
        ),
        (
            "ema/ema_model",
            lambda raw, mean: {
                "model": raw,
                "ema": {
                    "initted": ONE,
                    "step": ONE,
                    **under("online_model", raw),
                    **under("ema_model", mean),
                },
            },
        ),
        (
            "state_dict/net_ema",
            lambda raw, mean: {**LIGHTNING, "state_dict": under("net", raw) | under("net_ema.module", mean)},
        ),
        (
            "state_dict/model_ema",
            lambda raw, mean: {
                "state_dict": under("model", raw)
                | under(
                    "model_ema",
                    {"decay": ONE, **{k.replace(".", ""): v for k, v in parameters(mean).items()}},
                )
            },
        ),
        ("state_dict", lambda raw, mean: {**LIGHTNING, "state_dict": mean, "current_model_state": raw}),
        (
            "state_dict",
            lambda raw, mean: {
                "meta": {},
                "state_dict": mean,
                "ema_state_dict": {"steps": ONE, **under("module", raw)},
            },
        ),
    ],
)
def test_averaged_weights_are_preferred_and_named(tmp_path, key, save):
    raw, mean, network = map(with_buffer, range(3))
    choice = load_published(network, saved(save(raw.state_dict(), mean.state_dict()), tmp_path))
    assert_same(network, mean)
    assert f"averaged weights under '{key}'" in choice.note


def test_a_raw_suffix_takes_the_raw_weights(tmp_path):
    raw, mean, network = map(with_buffer, range(3))
    torch.save({"params": raw.state_dict(), "params_ema": mean.state_dict()}, tmp_path / "net.raw.pth")
    assert "raw weights under 'params'" in load_published(network, tmp_path / "net.raw.pth").note
    assert_same(network, raw)


def test_two_networks_that_both_fit_are_refused(tmp_path):
    content = {"G_A": with_buffer(0).state_dict(), "G_B": with_buffer(1).state_dict()}
    with pytest.raises(InputError, match="different weights under 'G_A' and 'G_B'"):
        load_published(network := with_buffer(2), saved(content, tmp_path))
    load_published(network, saved(content["G_B"], tmp_path))
    assert_same(network, with_buffer(1))


def test_a_layer_that_is_called_ema_is_no_average(tmp_path):
    source, network = with_buffer(0), with_buffer(1)
    source.ema, network.ema = with_buffer(2), with_buffer(3)
    assert load_published(network, saved({"model": source.state_dict()}, tmp_path)).note == ""
    assert_same(network, source)
