"""A dataset to shards: pair, check, split, pack."""

from collections import Counter
from pathlib import Path

from data_shards.errors import InputError
from data_shards.ingest.dataset import Dataset, open_dataset
from data_shards.ingest.destination import finished_shards, require_space, settle, write_once
from data_shards.ingest.examination import examine, remarks
from data_shards.ingest.options import DEFAULTS, ShardOptions
from data_shards.ingest.packing import Sample, pack
from data_shards.ingest.splits import assign_splits, find_scenes
from data_shards.manifest import Manifest
from data_shards.progress import Progress, silent

_MOST_LISTED = 200
_BYTES_BESIDE_A_PAIR = 4096  # Tar headers, padding and the manifest's entry.


def write_shards(
    source: Path, out: Path, options: ShardOptions = DEFAULTS, progress: Progress = silent
) -> Manifest:
    """Shard a folder, a zip or a CSV of pairs into `out`, unless it already holds these very shards."""
    with open_dataset(source, options) as dataset:
        return shard_dataset(dataset, out, progress)


def shard_dataset(dataset: Dataset, out: Path, progress: Progress) -> Manifest:
    dataset.refuse_inside(out)
    origin = dataset.fingerprint()
    settle(out)
    if manifest := finished_shards(out, origin):
        return manifest
    files, layout = dataset.files, dataset.layout()
    sizes = (
        files[pair.hazy].size + files[pair.clear].size + _BYTES_BESIDE_A_PAIR for pair in layout.candidates
    )
    require_space(out, sum(sizes))

    sound = examine(files, layout, progress)
    if layout.problems:
        listing = _listing(layout.problems)
        if not sound:
            raise InputError(f"no pair in {dataset.source} can be used. Replace these files:{listing}")
        if not dataset.options.skip_bad:
            raise InputError(
                f"{dataset.source} has bad files. Repair or remove them, or leave them out with --skip-bad "
                f"(skip_bad: true in a sweep file):{listing}"
            )
        layout.notes.append(f"Skipped bad files, with their pairs:{listing}")
    # Again, because the size of synthetic haze is known only now.
    require_space(out, sum(pair.hazy.length + pair.clear.length + _BYTES_BESIDE_A_PAIR for pair in sound))
    layout.notes += remarks(sound)
    scenes = find_scenes(sound)
    splits = assign_splits(sound, scenes, layout, dataset.options)
    # Numbered keys, because WebDataset cuts a name at its first dot.
    samples = [
        Sample(f"{index:07}", *row) for index, row in enumerate(zip(scenes, splits, sound, strict=True))
    ]

    def write(folder: Path) -> Manifest:
        shards, pairs = pack(files, samples, folder, progress)
        return Manifest(shards=shards, pairs=pairs, notes=layout.notes, origin=origin)

    return write_once(out, origin, write)


def _listing(problems: dict[str, str]) -> str:
    """Rare kinds of problem come first, so that a flood of one kind hides no other."""
    frequency = Counter(problems.values())
    paths = sorted(problems, key=lambda path: (frequency[problems[path]], path))
    lines = [f"{path}: {problems[path]}" for path in paths[:_MOST_LISTED]]
    if len(paths) > _MOST_LISTED:
        lines.append(f"and {len(paths) - _MOST_LISTED} more")
    return "".join(f"\n  {line}" for line in lines)
