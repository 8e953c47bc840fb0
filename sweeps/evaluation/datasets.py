"""Resolves the DATA argument of `evaluate`: shards, a raw dataset, or every source of a run."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from data_shards.ingest.destination import holds_shards
from data_shards.ingest.first_use import ensure_shards
from data_shards.ingest.options import DEFAULTS, HAZY_ONLY, ShardOptions
from data_shards.ingest.unpaired import is_album
from data_shards.storage.cache_folder import cache_root
from data_shards.storage.manifest import SPLITS, Pair
from data_shards.storage.overlap import masked_keys
from data_shards.storage.pairs import PairReader
from data_shards.storage.shard_reader import open_manifest
from sweeps.record.manifest_copy import kept_manifest
from sweeps.record.record import Record


def dataset_shards(data: str, run: Record | None, hazy_only: bool, progress: Progress) -> dict[str, str]:
    """Map the dataset's name to its shards. A source of the model's `run` keeps that run's splits."""
    if "://" not in data and not Path(data).exists():
        raise InputError(f"{data} does not exist. Give shards, a dataset as downloaded, or a run folder.")
    path = data if "://" in data else str(Path(data).resolve())
    for name, written in run.header.sweep["sources"].items() if run else ():
        if run and written["path"] == path and not (hazy_only and run.header.sources[name].paired):
            return {name: _shard_as_in_run(run, name, progress)}
    try:
        options = HAZY_ONLY if hazy_only or is_album(data) else DEFAULTS
        return {Path(path).name: ensure_shards(data, options, cache_root() / "shards", progress)}
    except InputError as error:
        if not re.search(r"(?<![\w/-])--[a-z]|\boption\b", str(error)):
            raise
        raise InputError(
            f"{error}\n`evaluate` takes --hazy-only, but no other option of `hazesweep shard`. Add yours to "
            f"`hazesweep shard {shlex.quote(data)} SHARDS`, and then evaluate on the new folder SHARDS."
        ) from None


def run_shards(run: Record, progress: Progress) -> dict[str, str]:
    """Each source's shards, exactly as the run had them."""
    return {name: _source_shards(run, name, progress) for name in run.header.sources}


def run_reader(run: Record, name: str, location: str, split: Literal["val", "test"], fold: int) -> PairReader:
    """The images of a source that the run scores on this split and fold. One with `role: test` is whole."""
    source, resize = run.header.on_fold(fold).sources[name], run.header.protocol.resize
    if source.role == "test" or split == "test":
        return PairReader(location, "all" if source.role == "test" else "test", resize=resize)
    return PairReader(location, "val", resize=resize, masked=source.unscored, swapped=source.swapped)


def _source_shards(run: Record, name: str, progress: Progress) -> str:
    source, written = run.header.sources[name], run.header.sweep["sources"][name]
    is_there = "://" in source.location or holds_shards(Path(source.location))
    if is_there and open_manifest(source.location).checksum == source.checksum:
        return source.location
    if "://" not in written["path"] and not Path(written["path"]).exists():
        raise InputError(f"{written['path']}, the source {name} of {run.folder}, is gone. Put it back.")
    if open_manifest(location := _shard_as_in_run(run, name, progress)).checksum != source.checksum:
        raise InputError(f"the images or splits of {name} have changed since {run.folder}. Restore them.")
    return location


def _sides(run: Record, fold: int) -> tuple[list[Pair], list[Pair]]:
    """The pairs on the training side of one of the run's folds, and the pairs that the fold holds out.

    Raises `InputError` if the run folder has no copy of a manifest, and its shards and dataset are gone too.
    """
    training: list[Pair] = []
    held_out: list[Pair] = []
    for name, source in run.header.on_fold(fold).sources.items():
        manifest = kept_manifest(run.folder, source.checksum) or open_manifest(
            _source_shards(run, name, silent)
        )
        for split in SPLITS:
            side = training if (source.role, split) == ("train", "train") else held_out
            side += manifest.split(split, source.swapped)
    return training, held_out


def count_seen(run: Record, fold: int | None, scored: Mapping[str, Sequence[Pair]]) -> int:
    """How many of these pairs show a photo that the run could train on: on `fold`, or if None on any."""
    found: set[tuple[str, str]] = set()
    for each in range(1 + len(run.header.folds)) if fold is None else [fold]:
        seen, masked = (masked_keys(scored, pairs) for pairs in _sides(run, each))
        # A photo that any source held out was masked in training.
        found |= {(name, key) for name in scored for key in seen[name] - masked[name]}
    return len(found)


def _shard_as_in_run(run: Record, source: str, progress: Progress) -> str:
    written = run.header.sweep["sources"][source] | {"hazy_only": not run.header.sources[source].paired}
    options = ShardOptions.model_validate({name: written.get(name, value) for name, value in DEFAULTS})
    return ensure_shards(
        written["path"], options, cache_root() / "shards", progress, run.header.sources[source]
    )
