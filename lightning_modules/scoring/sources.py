"""Scores a dehazer on every image of some sources, and saves a small picture of its results."""

import math
import time
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image as Pillow
from torch import Tensor
from torch.nn import functional as F

from data_shards.common.files import replacing
from data_shards.common.progress import Progress, silent
from data_shards.images.decoding import Image
from data_shards.storage.pairs import PairReader
from lightning_modules.dehazer import Dehazer
from lightning_modules.distributed import ranks
from lightning_modules.hardware import devices
from lightning_modules.jobs.schema import ImageScores, Tiles
from lightning_modules.metrics import METRICS, usable_metrics
from lightning_modules.scoring.tile_choice import TileChoice, TooLargeError
from lightning_modules.tensors import to_image, to_unit_range

# Scores are rounded to this many decimals, which halves their size in the record.
DECIMALS = 6
SAMPLE_WIDTH = 320

ImageKey = tuple[str, int]
"""A source, and an index in its reader."""


class DivergedError(ArithmeticError):
    """The loss or the output stopped being finite."""


class PausedError(Exception):
    """The job stops before its last step, and will resume from its checkpoint."""


@dataclass
class Scored:
    scores: ImageScores = field(default_factory=dict)
    labels: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    seconds_per_image: float = 0
    tiles: Tiles = field(default_factory=dict)


def as_tensor(image: Image, device: torch.device) -> Tensor:
    return to_unit_range(torch.tensor(image).to(device)[None])


def as_tensors(reader: PairReader, index: int, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """A hazy image and its ground truth, if it has one."""
    hazy, clear = reader.images(index)
    return as_tensor(hazy, device), None if clear is None else as_tensor(clear, device)


def empty_scores(readers: Mapping[str, PairReader], metrics: Sequence[str]) -> ImageScores:
    """A list for each source and each metric that can score it. Hazy photos have no reference."""
    return {
        source: {name: [] for name in usable_metrics(metrics, reader.is_paired)}
        for source, reader in readers.items()
    }


def image_scorer(metrics: Sequence[str]) -> Callable[[Tensor, Tensor | None], dict[str, float]]:
    """A function from one output and its ground truth, or None, to its score under each usable metric."""
    built = {name: METRICS.build(name) for name in metrics}

    def score(output: Tensor, clear: Tensor | None) -> dict[str, float]:
        if not output.sum().isfinite():
            raise DivergedError("the output is not finite")
        output = output[0].clamp(0, 1)
        if clear is None:
            return {name: round(built[name].alone(output), DECIMALS) for name in usable_metrics(built, False)}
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
    tiles: Mapping[str, int] = {},
) -> Scored:
    """Score `dehazer` with `metrics` on each source in `readers`. Every rank returns all the scores.

    `samples` is the path of a picture to save of each source's first image. The sources in `tiles` are scored
    in tiles, as is any other whose images do not fit in memory. The result lists them.
    """
    images = [(source, index) for source, reader in readers.items() for index in range(len(reader))]
    with evaluating(dehazer):
        choice = TileChoice(dehazer, _largest_sizes(readers), device, tiles)
        done = choice.retrying(
            lambda: _score_images(choice, readers, images, metrics, progress, bool(samples))
        )
    result = Scored(empty_scores(readers, metrics), tiles=choice.tiles)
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


def tiles_that_fit(
    dehazer: Dehazer,
    readers: Mapping[str, PairReader],
    metrics: Sequence[str],
    device: torch.device,
    tiles: Mapping[str, int] = {},
) -> Tiles:
    """Predict the tiles that `score_sources` will use. On a GPU, this runs each source's largest image."""
    state = devices.random_state(device)
    # Untrained weights may give an output that is not finite. That says nothing about memory.
    with evaluating(dehazer), suppress(DivergedError):
        choice = TileChoice(dehazer, _largest_sizes(readers), device, tiles)
        if device != devices.CPU:
            images = [(source, _largest(reader)) for source, reader in readers.items() if len(reader)]
            on_device = [name for name in metrics if not METRICS[name].runs_on_host]
            choice.retrying(lambda: _score_images(choice, readers, images, on_device, silent, False))
    devices.restore_random_state(state, device)
    return choice.tiles


def _largest(reader: PairReader) -> int:
    return max(range(len(reader)), key=lambda index: math.prod(reader.size(index)))


def _largest_sizes(readers: Mapping[str, PairReader]) -> dict[str, tuple[int, int]]:
    return {source: reader.size(_largest(reader)) for source, reader in readers.items() if len(reader)}


def _score_images(
    choice: TileChoice,
    readers: Mapping[str, PairReader],
    images: Sequence[ImageKey],
    metrics: Sequence[str],
    progress: Progress,
    keeps_samples: bool,
) -> dict[ImageKey, _ScoredImage]:
    device, own, threads = choice.device, images[ranks.rank() :: ranks.count()], torch.get_num_threads()
    deferred = [name for name in metrics if device != devices.CPU and METRICS[name].runs_on_host]
    score = image_scorer([name for name in metrics if name not in deferred])
    score_on_host = image_scorer(deferred)
    done: dict[ImageKey, _ScoredImage] = {}
    pending: deque[tuple[ImageKey, Future[dict[str, float]]]] = deque()
    with (
        ranks.stopping_together(DivergedError, PausedError, TooLargeError),
        ThreadPoolExecutor(threads) as pool,
    ):
        for source, index in own:
            with choice.dehazer_for(source) as dehazer:
                hazy, clear = as_tensors(readers[source], index, device)
                began = time.perf_counter()
                output = dehazer(hazy)
                devices.synchronize(device)
                seconds, scores = time.perf_counter() - began, score(output, clear)
                sample = sample_strip(hazy, output, clear) if keeps_samples and index == 0 else None
                labels = [] if clear is None else dehazer.label(hazy, clear)
                done[source, index] = _ScoredImage(scores, labels, seconds, sample)
            if deferred:
                on_host = output.cpu(), None if clear is None else clear.cpu()
                pending.append(((source, index), pool.submit(score_on_host, *on_host)))
            # Each waiting image holds memory, so only a few may wait.
            while len(pending) > (0 if len(done) == len(own) else threads):
                key, future = pending.popleft()
                done[key].scores.update(future.result())
            progress("Scoring", len(done), len(own))
    return dict(ChainMap(*ranks.gathered(done)))


@contextmanager
def evaluating(dehazer: Dehazer) -> Iterator[None]:
    """Switch to eval mode without gradients or TF32, and restore each module's mode afterwards."""
    modes = {module: module.training for module in dehazer.modules()}
    dehazer.eval()
    try:
        # Scored images come in many sizes, and cuDNN would time its algorithms again for each.
        with torch.no_grad(), devices.cudnn_settings(benchmark=False, tf32=False):
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def sample_strip(hazy: Tensor, output: Tensor, clear: Tensor | None) -> Image:
    """The images side by side, each at most `SAMPLE_WIDTH` wide."""
    height, width = hazy.shape[2:]
    size = (max(1, height * SAMPLE_WIDTH // width), SAMPLE_WIDTH) if width > SAMPLE_WIDTH else (height, width)
    sides = [side for side in (hazy, output, clear) if side is not None]
    small = [F.interpolate(side.float().clamp(0, 1), size, mode="area")[0] for side in sides]
    return to_image(torch.cat(small, 2))


def save_samples(strips: Iterable[Image], path: Path) -> None:
    """Stack the strips vertically, and save them as a JPEG."""
    strips = list(strips)
    width = max(strip.shape[1] for strip in strips)
    sheet = np.vstack([np.pad(strip, [(0, 0), (0, width - strip.shape[1]), (0, 0)]) for strip in strips])
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, durable=False) as file:
        Pillow.fromarray(sheet).save(file, "JPEG", quality=85)
