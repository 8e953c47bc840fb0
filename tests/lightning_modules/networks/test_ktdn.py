import pytest
import timm
import torch

from data_shards.errors import InputError
from lightning_modules.networks import NETWORKS


def test_the_teacher_is_trained_first_and_the_student_dehazes():
    network = NETWORKS.build("ktdn", {"encoder": "tiny"}).eval()
    assert [(name, part.method) for name, part in network.parts().items()] == [
        ("teacher", "teacher"),
        ("student", "distilled"),
    ]
    image = torch.rand(1, 3, 48, 32)
    student, teacher = network.student.predict(image), network.teacher.predict(image)
    assert student.features.shape == teacher.features.shape == (1, 256, 3, 2)
    assert torch.equal(network(image), student.image)
    assert not torch.equal(teacher.image, student.image)


def test_pretrained_encoders_compute_timms_features(monkeypatch):
    network = NETWORKS.build("ktdn", {"encoder": "res2net50d", "pretrained": True}).eval()
    backbone = timm.create_model("res2net50d", zero_init_last=False).eval()
    # The one step that needs the hub.
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: {"res2net50d.in1k": backbone}[name])
    network.load_pretrained()
    image = torch.rand(1, 3, 32, 32)
    (expected,) = backbone.forward_intermediates(image, indices=[3], intermediates_only=True)
    for encoder in (network.student.encoder, network.teacher.encoder):
        torch.testing.assert_close(torch.nn.Sequential(*encoder.values())(image), expected)


def test_a_backbone_that_cannot_be_fetched_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with torch.device("meta"):
        network = NETWORKS.build("ktdn", {"encoder": "res2net50d", "pretrained": True})
    with pytest.raises(InputError, match=r"res2net50d\.in1k cannot be fetched"):
        network.load_pretrained()


def test_the_tiny_encoder_cannot_be_pretrained():
    with pytest.raises(InputError, match="no pretrained weights"):
        NETWORKS.build("ktdn", {"encoder": "tiny", "pretrained": True})
