"""Scores a folder of images that another method has dehazed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch

from data_shards.common.progress import Progress
from data_shards.errors import InputError
from data_shards.images.bit_depth import decode_photo
from data_shards.images.decoding import Image, shrink
from data_shards.ingest.files import File, images_among, open_files
from data_shards.ingest.matching import identity
from data_shards.ingest.names import folded, stem
from data_shards.storage.manifest import Pair
from data_shards.storage.pairs import PairReader
from lightning_modules.scoring.sources import (
    ImageKey,
    Scored,
    as_tensor,
    as_tensors,
    empty_scores,
    image_scorer,
)

# Words ignored when matching names. `gt` and `clear` are absent, so ground truth never matches as an output.
MARKERS = frozenset({"hazy", "dehazed", "output", "out", "result", "pred"})


def score_outputs(
    folder: Path, readers: Mapping[str, PairReader], metrics: Sequence[str], progress: Progress
) -> tuple[Scored, int]:
    """The scores, and how many full-size outputs were shrunk like their ground truth."""
    score, device = image_scorer(metrics), torch.device("cpu")
    scored = Scored(empty_scores(readers, metrics))
    wanted = [(source, index) for source, reader in readers.items() for index in range(len(reader))]
    shrunk = 0
    for done, ((source, index), output, was_shrunk) in enumerate(read_outputs(folder, readers, wanted), 1):
        shrunk += was_shrunk
        clear = as_tensors(readers[source], index, device)[1]
        for metric, value in score(as_tensor(output, device), clear).items():
            scored.scores[source][metric].append(value)
        progress("Scoring", done, len(wanted))
    return scored, shrunk


def read_outputs(
    folder: Path, readers: Mapping[str, PairReader], wanted: Sequence[ImageKey]
) -> Iterator[tuple[ImageKey, Image, bool]]:
    """Each image's output at the size at which it is scored, and whether it had to be shrunk to that."""
    names = [f"{source}/{readers[source].pairs[index].hazy.path}" for source, index in wanted]
    problems = []
    with open_files(folder) as files:
        matches = _matches(names, images_among(files))
        uses = Counter(found[0] for found in matches if len(found) == 1)
        for (source, index), name, found in zip(wanted, names, matches, strict=True):
            size = readers[source].size(index)
            try:
                if len(found) != 1:
                    raise InputError(f"it could be {' or '.join(found)}" if found else "it has no output")
                if uses[found[0]] > 1:
                    raise InputError(f"{found[0]} also fits another image")
                output = _read(found[0], files[found[0]], readers[source].pairs[index], size)
            except InputError as error:
                problems.append(f"  {name}: {error}")
            if not problems:
                is_larger = output.shape[:2] != size
                yield (source, index), shrink(output, *size) if is_larger else output, is_larger
    if problems:
        raise InputError(
            f"{folder} is not a run folder, and as a folder of outputs it fails for {len(problems)} of "
            f"{len(wanted)} images. Each needs one file with the hazy image's name and size. Where names "
            "repeat, use the subfolders shown below.\n" + "\n".join(problems)
        )


def _matches(hazy: Sequence[str], outputs: Sequence[str]) -> list[list[str]]:
    """The outputs that fit each hazy image best: by name, then by the folders that they share."""
    by_identity = defaultdict(list)
    for path in outputs:
        by_identity[identity(stem(path), MARKERS)].append(path)
    matches = []
    for path in hazy:
        fits = {output: _likeness(path, output) for output in by_identity[identity(stem(path), MARKERS)]}
        matches.append([output for output, fit in fits.items() if fit == max(fits.values())])
    return matches


def _likeness(hazy: str, output: str) -> int:
    return len(set(folded(hazy).split("/")[:-1]) & set(folded(output).split("/")[:-1]))


def _read(name: str, file: File, pair: Pair, scored_size: tuple[int, int]) -> Image:
    try:
        image = decode_photo(file.read())
    except InputError as error:
        raise InputError(f"{name} cannot be read: {error}") from None
    if image.shape[:2] not in (scored_size, (pair.hazy.height, pair.hazy.width)):
        height, width = image.shape[:2]
        raise InputError(f"{name} is {width}x{height}, not {pair.hazy.width}x{pair.hazy.height}")
    return image
