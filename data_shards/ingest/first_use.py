"""Shards a raw dataset the first time that a sweep names it, and reuses those shards afterwards."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from data_shards.common.files import replacing
from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from data_shards.ingest.dataset import Dataset, open_dataset
from data_shards.ingest.destination import clear_abandoned, holds_shards, locked
from data_shards.ingest.options import DEFAULTS, ShardOptions
from data_shards.ingest.sharding import plan_pairs, shard_dataset
from data_shards.storage.manifest import read_manifest
from data_shards.storage.shard_reader import open_manifest


class Recorded(Protocol):
    """What a run's record stores about a source's shards."""

    location: str
    checksum: str


def ensure_shards(
    location: str,
    options: ShardOptions,
    storage: Path,
    progress: Progress = silent,
    recorded: Recorded | None = None,
) -> str:
    """Return the location of a source's shards. A changed dataset or `options` gets a new folder.

    `location` is shards or a raw dataset, which is sharded into a folder in `storage`. Give `recorded` for
    the source of an existing run: while the dataset is unchanged, the shards then have that run's split.
    """
    source = Path(location)
    if "://" in location or holds_shards(source):
        given = [name for name, value in options if value != getattr(DEFAULTS, name)]
        if options.hazy_only and not open_manifest(location).is_paired:
            given.remove("hazy_only")
        if given:
            raise InputError(
                f"{location} is already sharded, so {', '.join(given)} would have no effect. "
                "Remove that, or name the raw dataset.",
                (given[0],),
            )
        return location
    with open_dataset(source, options) as dataset:
        dataset.refuse_inside(storage)
        if recorded is None and not any(storage.glob(f"{_name(dataset)}-*")):
            # A new dataset will be sharded, so check its names and the free space before hashing its files.
            plan_pairs(replace(dataset, files=dict(dataset.files)), storage)
        out = _folder_for(dataset, storage, progress)
        if recorded is None or _has_checksum(out, recorded.checksum):
            return _shard_once(dataset, out, progress)
        before = Path(recorded.location)
        if _has_checksum(before, recorded.checksum) and dataset.is_origin_of(read_manifest(str(before))):
            return recorded.location
    # The run's shards are gone, or the files were touched. Try to rebuild version 0.1.0's split.
    with suppress(InputError), open_dataset(source, options, first_rules=True) as dataset:
        again = out.with_name(f"{out.name}-v1")
        return _shard_once(dataset, again, progress, recorded.checksum)
    return ensure_shards(location, options, storage, progress)


def _name(dataset: Dataset) -> str:
    return re.sub(r"[^\w.-]+", "_", dataset.source.resolve().name).strip("._")[:60] or "dataset"


def _folder_for(dataset: Dataset, storage: Path, progress: Progress) -> Path:
    """Name the shards' folder by the dataset's content, which is rehashed only if a file was touched."""
    name = _name(dataset)
    memo = storage / f".{name}-{dataset.disk_state()[:32]}.key"
    if not memo.exists():
        with locked(storage / f".{name}.lock"):
            if not memo.exists():
                key = dataset.content_key(progress)[:16]
                with replacing(memo) as file:
                    file.write(key.encode())
    return storage / f"{name}-{memo.read_text(encoding='ascii')}"


def _shard_once(dataset: Dataset, out: Path, progress: Progress, checksum: str | None = None) -> str:
    if not holds_shards(out):
        # Held while checking too, so that a second process waits instead of decoding everything again.
        with locked(out.with_name(f".{out.name}.lock")):
            clear_abandoned(out.parent)
            if not holds_shards(out):
                shard_dataset(dataset, out, progress, checksum)
    if checksum and not _has_checksum(out, checksum):
        raise InputError(f"{out} holds different images or splits from those that the run recorded.")
    return str(out)


def _has_checksum(folder: Path, checksum: str) -> bool:
    return holds_shards(folder) and read_manifest(str(folder)).checksum == checksum
