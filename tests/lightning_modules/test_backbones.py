import json

import huggingface_hub.constants
import pytest
import timm
import torch
from safetensors.torch import save_file

from data_shards.errors import InputError
from lightning_modules.layers.backbones import FrozenFeatures, pretrained

SMALL_RESNET = "test_resnet.r160_in1k"


@pytest.fixture
def empty_hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path


def save(name, folder):
    model = timm.create_model(name).eval()
    folder.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": name.split(".")[0], "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def test_a_backbone_that_cannot_be_downloaded_is_an_error(empty_hub):
    with pytest.raises(InputError, match="HF_HOME") as failure:
        pretrained(f"timm/{SMALL_RESNET}")
    assert failure.value.field == ("backbone",)


def test_downloaded_weights_load_without_the_hub_and_leave_the_rng_alone(empty_hub, monkeypatch):
    repository = empty_hub / f"models--timm--{SMALL_RESNET}"
    saved = save(SMALL_RESNET, repository / "snapshots/abc")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    monkeypatch.delattr("timm.models._hub.hf_hub_download")
    state = torch.get_rng_state()
    torch.testing.assert_close(pretrained(f"timm/{SMALL_RESNET}").state_dict(), saved.state_dict())
    assert torch.equal(state, torch.get_rng_state())


def test_features_from_a_folder_use_the_stored_batch_statistics_and_pass_gradients(tmp_path):
    saved = save(SMALL_RESNET, tmp_path)
    images = torch.rand(2, 3, 20, 24, requires_grad=True)
    features = FrozenFeatures(f"local-dir:{tmp_path}", stages=3)(images, normalise=False)
    torch.testing.assert_close(features, saved.forward_intermediates(images, intermediates_only=True)[:3])
    assert torch.autograd.grad(features[-1].sum(), images)[0].any()


def test_a_backbone_with_one_input_size_is_refused(tmp_path):
    save("test_vit.r160_in1k", tmp_path)
    with pytest.raises(InputError, match="crops of any size"):
        FrozenFeatures(f"local-dir:{tmp_path}", stages=3)
