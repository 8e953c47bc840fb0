import pytest
import safetensors.torch
import torch

from benchmarks.metric_references import authors_lpips
from data_shards.errors import InputError
from lightning_modules.metrics import METRICS, lpips, lpips_calibration
from tests.lightning_modules.metrics.test_metrics import photo_pair
from tests.lightning_modules.metrics.weights import WEIGHTS, provide_weights, random_alexnet


def built(name):
    provide_weights(name)
    return METRICS.build(name)


def tensors(height, width):
    return [torch.from_numpy(image).float().permute(2, 0, 1) for image in photo_pair(height, width)]


@pytest.mark.parametrize(("name", "network"), [("lpips", "vgg"), ("lpips_alex", "alex")])
def test_lpips_matches_its_authors_package(name, network):
    metric = built(name)
    state = safetensors.torch.load_file(WEIGHTS) if network == "vgg" else random_alexnet()
    output, clear = tensors(67, 90)
    assert metric(output, clear) == pytest.approx(authors_lpips(network, state)(output, clear), abs=1e-5)
    assert metric(clear, clear) == 0


@pytest.mark.parametrize(
    ("name", "size"), [("lpips", (16, 371)), ("lpips_alex", (371, 31)), ("lpips_alex", (241, 369))]
)
def test_tiles_give_the_score_of_the_whole_image(name, size, monkeypatch):
    metric, pair = built(name), tensors(*size)
    whole = metric(*pair)
    monkeypatch.setattr(lpips, "TILE", 128)
    assert metric(*pair) == pytest.approx(whole, abs=1e-6)


def test_another_calibration_file_is_refused(monkeypatch, tmp_path):
    (folder := tmp_path / "functional/image/lpips_models").mkdir(parents=True)
    (folder / "vgg.pth").write_bytes(bytes(8000))
    monkeypatch.setattr(lpips_calibration.resources, "files", lambda _: tmp_path)
    with pytest.raises(InputError, match="Install torchmetrics"):
        lpips_calibration.channel_weights("vgg")
