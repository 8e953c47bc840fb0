import numpy as np
import pytest
import torch
from torchmetrics.detection import MeanAveragePrecision

from benchmarks.detection_certainty import SHARES, claim_rates, simulated_boxes, simulated_photos
from data_shards.detection.photos import Box, Photo
from data_shards.errors import InputError
from lightning_modules.detection.classes import match_classes
from lightning_modules.detection.matching import Matches
from lightning_modules.jobs.detection_task import jackknife_groups


def reference(photos, found):
    def tensors(boxes):
        return {
            "boxes": torch.tensor([box[1:5] for box in boxes], dtype=torch.float).reshape(-1, 4),
            "labels": torch.tensor([list(SHARES).index(box.name) for box in boxes], dtype=torch.long),
            "scores": torch.tensor([box.confidence for box in boxes], dtype=torch.float),
        }

    # By default torchmetrics rounds COCO's recall thresholds to float32.
    metric = MeanAveragePrecision(box_format="xywh", rec_thresholds=np.linspace(0, 1, 101).tolist())
    result = metric([tensors(found[each.path]) for each in photos], [tensors(each.boxes) for each in photos])
    return {"map50": result["map_50"].item(), "map50_95": result["map"].item()}


def test_the_stored_values_have_the_sets_map_as_mean_and_the_jackknifes_error():
    random = np.random.default_rng(0)
    photos = simulated_photos(10, random)
    found = {each.path: simulated_boxes(each, 0, random) for each in photos}
    values = Matches(jackknife_groups([[each] for each in photos]), found, 0.5).by_group()
    parts = [reference([each for each in photos if each is not out], found) for out in photos]
    for name, whole in reference(photos, found).items():
        assert np.mean(values[name]) == pytest.approx(whole, abs=1e-6)
        jackknife = np.sqrt(9 * np.var([part[name] for part in parts]))
        assert np.std(values[name], ddof=1) / np.sqrt(10) == pytest.approx(jackknife, abs=1e-5)


def test_precision_and_recall_count_sure_boxes_once_and_pass_over_difficult_objects():
    car, missed, hard = Box("car", 0, 0, 9, 9), Box("car", 20, 0, 9, 9), Box("car", 40, 0, 9, 9, True)
    groups = [[Photo(path="p", sha256="", perceptual_hash="", boxes=[car, missed, hard])]]
    found = [car, car, missed._replace(name="bus"), missed._replace(confidence=0.4), Box("car", 40, 0, 9, 9)]
    matches = Matches(groups, {"p": found}, 0.5)
    assert matches.counts() == {"p": [2, 1, 2]}
    assert [matches.scores()[name] for name in ("precision", "recall", "f1")] == pytest.approx(
        [1 / 3, 0.5, 0.4]
    )
    assert set(Matches(groups, {"p": []}, 0.5).scores().values()) == {0}


def test_equal_dehazers_are_seldom_told_apart_and_a_real_lead_is_found():
    assert max(claim_rates(10, 0, 20).values()) <= 0.1
    assert claim_rates(30, 3, 1)["map50"] == 1
    assert max(claim_rates(6, 3, 2).values()) == 0


def test_class_names_are_matched_by_spelling_synonym_and_request():
    labels = ["car", "motorcycle", "dining table", "truck", "zebra"]
    ours, theirs = match_classes(["Car", "motorbike", "diningtable", "van", "tram"], labels, {"van": "car"})
    assert ours == {"Car": "Car", "van": "Car", "motorbike": "motorbike", "diningtable": "diningtable"}
    assert theirs == {"car": "Car", "motorcycle": "motorbike", "dining table": "diningtable"}
    assert match_classes(["car"], labels, {"truck": "car"})[1] == {"car": "car", "truck": "car"}
    with pytest.raises(InputError, match="Did you mean 'truck'"):
        match_classes(["car"], labels, {"truk": "car"})
    with pytest.raises(InputError, match="knows none of the set's classes"):
        match_classes(["tram"], labels, {})
