"""Small annotated sets of dark squares in fog, and a detector that finds dark squares."""

import json

import cv2
import numpy as np
import torch

from lightning_modules.detection import detectors


def write_voc(root, count=24):
    """A red car and a blue motorbike in each photo. Returns their corners by photo, counted from 0."""
    random, truth = np.random.default_rng(1), {}
    for folder in ("JPEGImages", "Annotations"):
        (root / folder).mkdir(parents=True)
    for index in range(count):
        clear = cv2.resize(random.integers(170, 255, (6, 8, 1), np.uint8).repeat(3, 2), (96, 64))
        objects = truth[f"p{index}"] = {}
        for name, colour, start in (("car", (60, 0, 0), 2), ("motorbike", (0, 0, 60), 50)):
            left, top = start + int(random.integers(20)), int(random.integers(2, 40))
            clear[top : top + 20, left : left + 24] = colour
            objects[name] = left, top, left + 24, top + 20
        kept = random.uniform(0.25, 0.6)
        hazy = (kept * clear + (1 - kept) * 235).astype(np.uint8)
        cv2.imwrite(str(root / "JPEGImages" / f"p{index}.png"), hazy[..., ::-1])
        boxes = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for name, (left, top, right, bottom) in objects.items()
        )
        (root / "Annotations" / f"p{index}.xml").write_text(
            f"<annotation><filename>p{index}.jpg</filename>"
            f"<size><width>96</width><height>64</height></size>{boxes}</annotation>"
        )
    return truth


def write_coco(path, truth):
    ids = {"car": 7, "motorbike": 0}
    path.parent.mkdir(exist_ok=True)
    content = {
        "images": [{"id": index, "file_name": f"{name}.png"} for index, name in enumerate(truth)],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {"image_id": index, "category_id": ids[name], "bbox": [left, top, right - left, bottom - top]}
            for index, objects in enumerate(truth.values())
            for name, (left, top, right, bottom) in objects.items()
        ],
    }
    path.write_text(json.dumps(content))


class DarkSquares(detectors.Detector):
    """Sees only what is darker than mid-grey, so thick fog blinds it."""

    def __init__(self, name):
        self.network, self.weights = torch.nn.Linear(1, 1), "squares"
        self.labels = {0: "car", 1: "motorcycle", 2: "truck"}

    def _find(self, image):
        green = image[1].numpy()
        _, _, stats, _ = cv2.connectedComponentsWithStats((green < 125).astype(np.uint8))
        found = [(x, y, x + w, y + h) for x, y, w, h, _ in stats[1:].tolist()]
        inside = [image[:, top:bottom, left:right].float().mean((1, 2)) for left, top, right, bottom in found]
        return {
            "boxes": torch.tensor(found, dtype=torch.float).reshape(-1, 4),
            "labels": torch.tensor([int(colour[2] > colour[0]) for colour in inside]),
            "scores": torch.tensor([1 - colour[1] / 255 for colour in inside]),
        }
