"""Shards a dataset in four steps: find the pairs, check the images, split by scene, and write tars."""

from collections import Counter
from pathlib import Path

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from data_shards.ingest import destination
from data_shards.ingest.dataset import Dataset, open_dataset
from data_shards.ingest.examination import ValidPair, examine, remarks, wrong_pairs
from data_shards.ingest.layout import Layout
from data_shards.ingest.options import DEFAULTS, ShardOptions
from data_shards.ingest.packing import Sample, pack
from data_shards.ingest.scenes import find_scenes
from data_shards.ingest.splits import assign_splits, split_hazy_photos
from data_shards.ingest.unpaired import doubt_of_side
from data_shards.storage.manifest import Manifest, pairs_checksum

_MAX_LISTED = 200
_BYTES_BESIDE_A_PAIR = 4096  # Tar headers, padding and the manifest's entry.


def write_shards(
    source: Path, out: Path, options: ShardOptions = DEFAULTS, progress: Progress = silent
) -> Manifest:
    """Shard a dataset and return the manifest. If `out` already holds the same shards, nothing is written.

    `source` is a folder, a zip or a CSV of pairs, and `out` is a new or empty folder. `options` override the
    inferred pairs and splits, and `progress` is called as images are checked and written.
    """
    with open_dataset(source, options) as dataset:
        return shard_dataset(dataset, out, progress)


def shard_dataset(dataset: Dataset, out: Path, progress: Progress, checksum: str | None = None) -> Manifest:
    """Shard an open dataset into `out`. If `checksum` is given, refuse to write shards with another one."""
    dataset.refuse_inside(out)
    origin = dataset.fingerprint()
    destination.wait_for_writer(out)
    if manifest := destination.finished_shards(out, origin):
        if not dataset.is_origin_of(manifest):
            raise destination.other_shards(out)
        return manifest
    files, layout = dataset.files, plan_pairs(dataset, out)
    valid = examine(files, layout, progress, dataset.options.bit_depth, dataset.first_rules)
    if layout.problems:
        _refuse_unless_skipped(dataset, valid, layout.problems)
        layout.notes.append(f"Skipped bad files, with their pairs:{_listing(layout.problems)}")
    # Again, because the size of synthetic haze is known only now.
    needed = sum(sum(info.length for info in pair.sides.values()) + _BYTES_BESIDE_A_PAIR for pair in valid)
    destination.require_space(out, needed)
    layout.notes += remarks(valid)
    if dataset.options.haze or dataset.options.hazy_only:
        layout.notes += doubt_of_side(files, [pair.clear.path for pair in valid], dataset.options.hazy_only)
    scenes = find_scenes(valid, "image" if dataset.first_rules else dataset.options.scenes)
    if layout.is_paired:
        splits = assign_splits(valid, scenes, layout, dataset.options, allow_strays=not dataset.first_rules)
    else:
        splits = split_hazy_photos(scenes, layout, dataset.options.val)
    # Numbered keys, because WebDataset cuts a name at its first dot.
    described = zip(scenes.names, splits, valid, strict=True)
    samples = [Sample(f"{index:07}", *row) for index, row in enumerate(described)]
    rows = ((pair.hazy.sha256, pair.clear.sha256, split, scene) for _, scene, split, pair in samples)
    if checksum and pairs_checksum(rows) != checksum:
        raise InputError(f"{dataset.source} has different images or splits from those that the run recorded.")

    def write(folder: Path) -> Manifest:
        shards, pairs = pack(files, samples, folder, progress)
        return Manifest(
            shards=shards,
            pairs=pairs,
            notes=layout.notes,
            origin=origin,
            masks_scenes=bool(scenes.note),
            val_is_default=layout.val_is_default,
        )

    return destination.write_once(out, origin, write)


def plan_pairs(dataset: Dataset, out: Path) -> Layout:
    """Find the dataset's pairs, and raise `InputError` if the disk of `out` is too small for them."""
    files, layout = dataset.files, dataset.layout()
    sizes = (sum(files[path].size for path in {pair.hazy, pair.clear}) for pair in layout.candidates)
    destination.require_space(out, sum(size + _BYTES_BESIDE_A_PAIR for size in sizes))
    return layout


def _refuse_unless_skipped(dataset: Dataset, valid: list[ValidPair], problems: dict[str, str]) -> None:
    listing = _listing(problems)
    if not valid:
        raise InputError(f"no pair in {dataset.source} can be used. Replace these files:{listing}")
    wrong, fault = wrong_pairs(valid)
    # Files without partners are often the only sign that the names were misread, as by numbering off by one.
    misread = 2 * wrong > len(valid) and not (dataset.listed or dataset.first_rules)
    if misread or (wrong and not dataset.options.skip_bad):
        raise InputError(
            f"{dataset.source} has bad files, and leaving them out would not help, because {fault}. "
            "Correct the names, choose the right images with --hazy and --clear, or list the pairs in a CSV. "
            f"The bad files are:{listing}"
        )
    if not dataset.options.skip_bad:
        raise InputError(
            f"{dataset.source} has bad files. Repair or remove them, or leave them out with --skip-bad "
            f"(skip_bad: true in a sweep file):{listing}"
        )


def _listing(problems: dict[str, str]) -> str:
    """List the problems, rare kinds first, so that many of one kind do not hide the others."""
    frequency = Counter(problems.values())
    paths = sorted(problems, key=lambda path: (frequency[problems[path]], path))
    lines = [f"{path}: {problems[path]}" for path in paths[:_MAX_LISTED]]
    if len(paths) > _MAX_LISTED:
        lines.append(f"and {len(paths) - _MAX_LISTED} more")
    return "".join(f"\n  {line}" for line in lines)
