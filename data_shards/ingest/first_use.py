"""Shards for a sweep's source, made the first time a raw dataset is named."""

import re
from pathlib import Path

from data_shards.errors import InputError
from data_shards.ingest.dataset import open_dataset
from data_shards.ingest.destination import clear_abandoned, holds_shards, locked
from data_shards.ingest.options import DEFAULTS, ShardOptions
from data_shards.ingest.sharding import shard_dataset
from data_shards.progress import Progress, silent


def ensure_shards(location: str, options: ShardOptions, storage: Path, progress: Progress = silent) -> str:
    """Where the source's shards are. Any change to a raw dataset or its options leads to a new folder."""
    source = Path(location)
    if "://" in location or holds_shards(source):
        if given := [name for name, value in options if value != getattr(DEFAULTS, name)]:
            raise InputError(
                f"{location} is already sharded, so {', '.join(given)} would have no effect. "
                "Remove that, or name the raw dataset.",
                (given[0],),
            )
        return location
    with open_dataset(source, options) as dataset:
        name = re.sub(r"[^\w.-]+", "_", source.resolve().name).strip("._")[:60] or "dataset"
        out = storage / f"{name}-{dataset.fingerprint()[:16]}"
        dataset.refuse_inside(out)
        if not holds_shards(out):
            # Held while checking too, so that a second process waits instead of decoding everything again.
            with locked(storage / f".{out.name}.lock"):
                clear_abandoned(storage)
                shard_dataset(dataset, out, progress)
    return str(out)
