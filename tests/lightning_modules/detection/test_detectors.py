import json
import sys

import numpy as np
import PIL.Image
import pytest
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from torchvision import models

from data_shards.errors import InputError
from lightning_modules.detection import DEFAULT_DETECTOR
from lightning_modules.detection.detectors import load_detector


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    yield
    load_detector.cache_clear()


@pytest.fixture
def folder(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.YolosConfig(**sizes, image_size=[32, 32], num_detection_tokens=5)
    transformers.YolosForObjectDetection(config).save_pretrained(tmp_path)
    transformers.YolosImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    return tmp_path


def test_detr_finds_what_the_librarys_own_pipeline_finds(real_data):
    if not isinstance(try_to_load_from_cache(DEFAULT_DETECTOR, "model.safetensors"), str):
        pytest.skip(f"{DEFAULT_DETECTOR} has not been downloaded; `make test` does that")
    photo = PIL.Image.open(real_data / "RTTS/JPEGImages/BD_Bing_49.png").convert("RGB")
    detector = load_detector(DEFAULT_DETECTOR)
    detector._processor.size.shortest_edge = 305  # A seventh of the work.
    pipeline = transformers.pipeline(
        "object-detection", detector.network, image_processor=detector._processor
    )
    expected = pipeline(photo, threshold=0.9)
    found = [box for box in detector(np.array(photo)) if box.confidence > 0.9]
    assert "car" in [box.name for box in found] == [each["label"] for each in expected]
    for box, each in zip(found, expected, strict=True):
        corners = box.left, box.top, box.left + box.width, box.top + box.height
        assert corners == pytest.approx(list(each["box"].values()), abs=1.5)


def test_a_folder_loads_without_touching_the_global_rng(folder):
    state = torch.get_rng_state()
    assert len(load_detector(str(folder))(np.zeros((3, 20, 3), np.uint8))) == 5
    assert torch.equal(state, torch.get_rng_state())


def test_a_model_that_needs_its_own_code_is_refused_and_the_code_is_not_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(InputError, match="needs code of its own, which is never run"):
        load_detector(str(folder))
    assert not (folder / "ran").exists()


def test_a_detector_is_never_left_with_random_weights(folder):
    transformers.YolosModel(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    with pytest.raises(InputError, match="its weights lack"):
        load_detector(str(folder))


def test_a_torchvision_detector_loads_from_torch_home(tmp_path, monkeypatch):
    name = "ssdlite320_mobilenet_v3_large"
    network, weights = (
        models.get_model(name, weights_backbone=None).eval(),
        models.get_model_weights(name).DEFAULT,
    )
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(network.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    image = np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)
    [expected] = network([weights.transforms()(PIL.Image.fromarray(image))])
    found = load_detector(name)(image)
    assert [box.name for box in found] == [weights.meta["categories"][each] for each in expected["labels"]]
    assert [box.left + box.width for box in found] == pytest.approx(
        expected["boxes"][:, 2].tolist(), abs=1e-3
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [("yolo", "one of torchvision's: fasterrcnn"), ("nobody/nothing", "point HF_HOME at")],
)
def test_a_detector_that_cannot_be_had_is_a_users_mistake(name, message):
    with pytest.raises(InputError, match=message):
        load_detector(name)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(InputError, match=r"pip install '\.\[detection\]'"):
        load_detector(DEFAULT_DETECTOR)
