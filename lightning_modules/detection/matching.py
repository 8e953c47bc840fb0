"""Matches detected boxes with the ground truth, using pycocotools.

mAP is not a mean of per-photo scores, but ranking needs per-item values for its confidence intervals. So each
score is also given as one value per group of photos: the pseudo-values of a delete-a-group jackknife (Tukey,
1958), shifted so that their mean is the score. The standard error of the paired differences between two
configurations is then the jackknife's standard error of their difference.
"""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from data_shards.detection.photos import Box
from lightning_modules.jobs.detection_task import DETECTION_METRICS, Group

MAX_BOXES = 100
"""The most boxes of one class in one photo, as in COCO."""


class Matches:
    """`found` maps photo paths to boxes. Precision, recall and F1 use those of `confidence` or more."""

    def __init__(
        self, groups: Sequence[Group], found: Mapping[str, Sequence[Box]], confidence: float
    ) -> None:
        from pycocotools.cocoeval import COCOeval

        photos = [photo for group in groups for photo in group]
        self._paths = [photo.path for photo in photos]
        self._group = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        sides = [photo.boxes for photo in photos], [found[path] for path in self._paths]
        self._classes = sorted({box.name for side in sides for boxes in side for box in boxes})
        with redirect_stdout(io.StringIO()):
            self._coco = COCOeval(*(_as_coco(side, self._classes) for side in sides), iouType="bbox")
            self._coco.params.areaRng, self._coco.params.maxDets = [[0, np.inf]], [MAX_BOXES]
            self._coco.evaluate()
        self._matches = self._coco.evalImgs
        self._counts = np.zeros((len(photos), 3), int)
        for match in filter(None, self._matches):
            is_counted = (np.array(match["dtScores"]) >= confidence) & ~match["dtIgnore"][0]
            right = np.count_nonzero(match["dtMatches"][0][is_counted])
            objects = np.count_nonzero(match["gtIgnore"] == 0)
            self._counts[match["image_id"]] += objects, right, is_counted.sum() - right

    def counts(self) -> dict[str, list[int]]:
        """Return each photo's number of objects, true positives and false positives at IoU 0.5."""
        return dict(zip(self._paths, self._counts.tolist(), strict=True))

    def by_class(self) -> dict[str, float]:
        """AP50 of each class that has an object."""
        return {name: float(each[0]) for name, each in self._average_precisions(None).items()}

    def scores(self, without: int | None = None) -> dict[str, float]:
        """Return the scores on all the photos, leaving out the group `without` if it is given."""
        table = np.array(list(self._average_precisions(without).values()) or [[0.0]])
        objects, right, wrong = self._counts[self._group != without].sum(0).tolist()
        return {
            "map50": float(table[:, 0].mean()),
            "map50_95": float(table.mean()),
            "precision": right / max(1, right + wrong),
            "recall": right / max(1, objects),
            "f1": 2 * right / max(1, objects + right + wrong),
        }

    def by_group(self) -> dict[str, list[float]]:
        whole, count = self.scores(), int(self._group[-1]) + 1
        parts = [self.scores(group) for group in range(count)]
        left_out = {name: np.array([part[name] for part in parts]) for name in DETECTION_METRICS}
        return {
            name: (whole[name] + (count - 1) * (each.mean() - each)).tolist()
            for name, each in left_out.items()
        }

    def _average_precisions(self, without: int | None) -> dict[str, Any]:
        """Return each class's average precision at each IoU from 0.5 to 0.95."""
        # pycocotools passes over None, as it does for a photo with nothing in it.
        self._coco.evalImgs = [
            match if match and self._group[match["image_id"]] != without else None for match in self._matches
        ]
        with redirect_stdout(io.StringIO()):
            self._coco.accumulate()
        table = self._coco.eval["precision"][..., 0, 0].mean(1).T
        return {name: each for name, each in zip(self._classes, table, strict=True) if each[0] >= 0}


def _as_coco(photos: Sequence[Sequence[Box]], classes: list[str]) -> Any:
    from pycocotools.coco import COCO

    numbers = {name: number for number, name in enumerate(classes)}
    placed = ((image, box) for image, boxes in enumerate(photos) for box in boxes)
    coco: Any = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(photos))],
        "categories": [{"id": number} for number in numbers.values()],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": numbers[box.name],
                "bbox": [box.left, box.top, box.width, box.height],
                "area": box.width * box.height,
                "iscrowd": box.is_ignored,
                "score": box.confidence,
            }
            # pycocotools takes a match with id 0 for no match.
            for number, (image, box) in enumerate(placed, 1)
        ],
    }
    coco.createIndex()
    return coco
