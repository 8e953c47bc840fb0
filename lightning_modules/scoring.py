"""Scoring a dehazer on every image of some sources, once each and at full size."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from data_shards.images import Image
from data_shards.pairs import PairReader
from data_shards.progress import Progress, silent
from lightning_modules.dehazer import Dehazer
from lightning_modules.metrics import METRICS
from lightning_modules.settings import ImageScores
from lightning_modules.tensors import to_unit_range

# Far below any difference that matters, and half the size in the record.
DECIMALS = 6


class DivergedError(ArithmeticError):
    """The loss or the output stopped being finite."""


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


def score_sources(
    dehazer: Dehazer,
    readers: Mapping[str, PairReader],
    metrics: Sequence[str],
    device: torch.device,
    progress: Progress = silent,
) -> Scored:
    score, result = image_scorer(metrics), Scored()
    total, done = sum(map(len, readers.values())), 0
    with evaluating(dehazer):
        for source, reader in readers.items():
            result.scores[source] = {name: [] for name in metrics}
            for index in range(len(reader)):
                hazy, clear = (as_tensor(image, device) for image in reader[index])
                began = time.perf_counter()
                output = dehazer(hazy)
                if output.is_cuda:
                    torch.cuda.synchronize(device)
                result.seconds_per_image += (time.perf_counter() - began) / total
                for name, value in score(output, clear).items():
                    result.scores[source][name].append(value)
                if labels := dehazer.label(hazy, clear):
                    result.labels.setdefault(source, []).extend(labels)
                done += 1
                progress("Scoring", done, total)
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
