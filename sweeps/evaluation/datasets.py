"""What DATA means to `evaluate`: shards, a raw dataset, or every source of a run."""

from collections.abc import Mapping
from pathlib import Path

from data_shards.cache_folder import cache_root
from data_shards.errors import InputError
from data_shards.ingest.destination import holds_shards
from data_shards.ingest.first_use import ensure_shards
from data_shards.ingest.options import DEFAULTS, ShardOptions
from data_shards.manifest import Pair
from data_shards.overlap import masked_keys
from data_shards.pairs import PairReader
from data_shards.progress import Progress
from data_shards.shard_reader import open_manifest
from sweeps.record.record import Record


def dataset_shards(data: str, run: Record | None, progress: Progress) -> dict[str, str]:
    """One name and its shards. A source of the model's `run` keeps the splits that it had there."""
    if "://" not in data and not Path(data).exists():
        raise InputError(f"{data} does not exist. Give shards, a dataset as downloaded, or a run folder.")
    path = data if "://" in data else str(Path(data).resolve())
    for name, written in run.header.sweep["sources"].items() if run else ():
        if run and written["path"] == path:
            return {name: _made(path, written, progress)}
    return {Path(path).name: ensure_shards(data, DEFAULTS, cache_root() / "shards", progress)}


def run_shards(run: Record, progress: Progress) -> dict[str, str]:
    """Each source's shards, exactly as the run had them."""
    locations = {}
    for name, source in run.header.sources.items():
        written = run.header.sweep["sources"][name]
        if "://" in source.location or holds_shards(Path(source.location)):
            locations[name] = source.location
        elif Path(written["path"]).exists():
            locations[name] = _made(written["path"], written, progress)
        else:
            raise InputError(f"{written['path']}, the source {name} of {run.folder}, is gone. Put it back.")
        if open_manifest(locations[name]).checksum != source.checksum:
            raise InputError(f"the images or splits of {name} have changed since {run.folder}. Restore them.")
    return locations


def count_seen(run: Record, readers: Mapping[str, PairReader]) -> int:
    """How many of these pairs show a photo that the run could train on, as far as its shards are at hand."""
    manifests = [
        (source.role, open_manifest(source.location))
        for source in run.header.sources.values()
        if holds_shards(Path(source.location))
    ]
    training: list[Pair] = []
    held_out: list[Pair] = []
    for role, manifest in manifests:
        for pair in manifest.pairs:
            (training if (role, pair.split) == ("train", "train") else held_out).append(pair)
    scored = {name: reader.pairs for name, reader in readers.items()}
    # A photo that any source held out was masked in training.
    seen, masked = masked_keys(scored, training), masked_keys(scored, held_out)
    return sum(len(seen[name] - masked[name]) for name in scored)


def _made(path: str, written: Mapping[str, object], progress: Progress) -> str:
    options = ShardOptions.model_validate({name: written.get(name, value) for name, value in DEFAULTS})
    return ensure_shards(path, options, cache_root() / "shards", progress)
