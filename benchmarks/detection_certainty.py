"""How often one of two equally good dehazers is called clearly ahead, on simulated detections.

python -m benchmarks.detection_certainty [REPEATS] [PHOTOS...]
"""

import sys

import numpy as np

from benchmarks.certainty import header_for
from data_shards.detection.photos import Box, Photo
from lightning_modules.detection.matching import Matches
from lightning_modules.jobs.detection_task import DETECTION, DETECTION_METRICS, jackknife_groups
from sweeps.analysis.certainty import gaps_to_first
from sweeps.config.model import Objective
from sweeps.record.entries import DetectionRecord

# A street: one common class, and some so rare that a single object moves the mAP.
SHARES = {"car": 0.62, "person": 0.27, "bus": 0.06, "motorbike": 0.03, "bicycle": 0.02}
OBJECTS = 8


def simulated_photos(count: int, random: np.random.Generator) -> list[Photo]:
    """Each true box's confidence is how easy it is to see."""
    photos = []
    for index in range(count):
        names = random.choice(list(SHARES), random.geometric(1 / OBJECTS), p=list(SHARES.values()))
        fog = random.normal()
        boxes = [
            Box(str(name), 100 * place, 0, 50, 50, confidence=random.normal(-fog))
            for place, name in enumerate(names)
        ]
        photos.append(Photo(path=str(index), sha256=str(index), perceptual_hash="", boxes=boxes))
    return photos


def simulated_boxes(photo: Photo, skill: float, random: np.random.Generator) -> list[Box]:
    """A dehazer helps or harms all of a photo's objects together."""
    luck = skill + random.normal(0, 0.5)
    seen = [(box, box.confidence + luck + random.normal(0, 0.5)) for box in photo.boxes]
    ghosts = random.choice(list(SHARES), random.poisson(3), p=list(SHARES.values()))
    seen += [(Box(str(name), 0, 500, 50, 50), random.normal(-0.5)) for name in ghosts]
    return [
        box._replace(left=box.left + random.normal(0, 7), confidence=1 / (1 + np.exp(-odds)))
        for box, odds in seen
        if odds > -1
    ]


def claim_rates(count: int, lead: float, repeats: int) -> dict[str, float]:
    random, header = np.random.default_rng(0), header_for({})
    claims = dict.fromkeys(DETECTION_METRICS, 0)
    for _ in range(repeats):
        photos = simulated_photos(count, random)
        groups = jackknife_groups([[photo] for photo in photos])
        about = {
            "detector": "",
            "weights": "",
            "confidence": 0.5,
            "classes": {},
            "photos": {},
            "checksum": "",
        }
        header.protocol.detection = DetectionRecord(**about, groups=[[each[0].sha256] for each in groups])
        rows = [
            Matches(
                groups, {each.path: simulated_boxes(each, skill, random) for each in photos}, 0.5
            ).by_group()
            for skill in (lead, 0)
        ]
        for metric in DETECTION_METRICS:
            header.objective = Objective(metric=metric)
            rows.sort(key=lambda row, metric=metric: -sum(row[metric]))
            claims[metric] += gaps_to_first(header, [{0: {DETECTION: row}} for row in rows])[1].is_clear
    return {metric: claimed / repeats for metric, claimed in claims.items()}


if __name__ == "__main__":
    repeats, *counts = map(int, sys.argv[1:] or ["300"])
    for count in counts or (10, 60):
        rates = claim_rates(count, 0, repeats)
        print(
            f"{count} photos:",
            ", ".join(f"{metric} {rate:.1%}" for metric, rate in rates.items()),
            flush=True,
        )
