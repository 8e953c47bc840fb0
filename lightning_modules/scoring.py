"""Scoring a dehazer on every image of some sources, once each and at full size."""

import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from data_shards.images import Image
from data_shards.pairs import PairReader
from data_shards.progress import Progress, silent
from lightning_modules import ranks
from lightning_modules.dehazer import Dehazer
from lightning_modules.metrics import METRICS
from lightning_modules.samples import sample_strip, save_samples
from lightning_modules.settings import ImageScores
from lightning_modules.tensors import to_unit_range

# Far below any difference that matters, and half the size in the record.
DECIMALS = 6


class DivergedError(ArithmeticError):
    """The loss or the output stopped being finite."""


class PausedError(Exception):
    """The job stops short of its end, to go on later from its checkpoint."""


@dataclass
class Scored:
    scores: ImageScores = field(default_factory=dict)
    labels: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    seconds_per_image: float = 0


def as_tensor(image: Image, device: torch.device) -> Tensor:
    return to_unit_range(torch.tensor(image, device=device)[None])


def image_scorer(metrics: Sequence[str]) -> Callable[[Tensor, Tensor], dict[str, float]]:
    """A function from one output and its ground truth to its score under each metric."""
    built = {name: METRICS.build(name) for name in metrics}

    def score(output: Tensor, clear: Tensor) -> dict[str, float]:
        if not output.sum().isfinite():
            raise DivergedError("the output is not finite")
        output = output[0].clamp(0, 1)
        return {name: round(metric(output, clear[0]), DECIMALS) for name, metric in built.items()}

    return score


class _ScoredImage(NamedTuple):
    scores: dict[str, float]
    labels: list[dict[str, str]]
    seconds: float
    sample: Image | None


def score_sources(
    dehazer: Dehazer,
    readers: Mapping[str, PairReader],
    metrics: Sequence[str],
    device: torch.device,
    progress: Progress = silent,
    samples: Path | None = None,
) -> Scored:
    """Ranks take the images in turn, and each gets all the scores. `samples` shows each source's first."""
    images = [(source, index) for source, reader in readers.items() for index in range(len(reader))]
    score, own = image_scorer(metrics), images[ranks.rank() :: ranks.count()]
    done: dict[tuple[str, int], _ScoredImage] = {}
    with ranks.stopping_together(DivergedError, PausedError), evaluating(dehazer):
        for source, index in own:
            hazy, clear = (as_tensor(image, device) for image in readers[source][index])
            began = time.perf_counter()
            output = dehazer(hazy)
            if output.is_cuda:
                torch.cuda.synchronize(device)
            seconds, scores = time.perf_counter() - began, score(output, clear)
            sample = sample_strip(hazy, output, clear) if samples and index == 0 else None
            done[source, index] = _ScoredImage(scores, dehazer.label(hazy, clear), seconds, sample)
            progress("Scoring", len(done), len(own))
    done = dict(ChainMap(*ranks.gathered(done)))
    result = Scored({source: {name: [] for name in metrics} for source in readers})
    for source, index in images:
        scored = done[source, index]
        result.seconds_per_image += scored.seconds / len(images)
        for name, value in scored.scores.items():
            result.scores[source][name].append(value)
        if scored.labels:
            result.labels.setdefault(source, []).extend(scored.labels)
    if samples and images and ranks.rank() == 0:
        save_samples([strip for image in images if (strip := done[image].sample) is not None], samples)
    return result


@contextmanager
def evaluating(dehazer: Dehazer) -> Iterator[None]:
    """Evaluation mode, after which frozen parts are still frozen and the rest train again."""
    modes = {module: module.training for module in dehazer.modules()}
    dehazer.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training
