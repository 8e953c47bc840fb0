"""Training, validation and test splits, by scene."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from data_shards.errors import InputError
from data_shards.ingest.examination import SoundPair
from data_shards.ingest.layout import Layout
from data_shards.ingest.matching import identity
from data_shards.ingest.names import some, stem
from data_shards.ingest.options import ShardOptions
from data_shards.manifest import SPLITS, Split
from data_shards.overlap import same_photos

DEFAULT_SHARE = 0.1
MOST_SCENES: dict[Split, int] = {"test": 200, "val": 50}
"""By default. Validation is scored in every trial, so it is kept the smaller."""

# The NTIRE sets come unsplit, and are known by their numbering: name, numbers, validation, test.
_CUSTOMS = (
    ("NH-HAZE and Dense-Haze", {*range(1, 56)}, range(46, 51), range(51, 56)),
    ("O-HAZE", {*range(1, 46)}, range(36, 41), range(41, 46)),
    ("I-HAZE", {*range(1, 26), *range(31, 36)}, range(0), range(31, 36)),
    ("I-HAZE", {*range(1, 36)}, range(26, 31), range(31, 36)),
    ("NH-HAZE2", {*range(1, 26)}, range(0), range(21, 26)),
)


def find_scenes(pairs: Sequence[SoundPair]) -> list[str]:
    """Each pair's scene. It is named by content, so that no split depends on a path."""
    photos = DisjointSet(pair.clear.perceptual_hash for pair in pairs)
    for first, second in same_photos([pair.clear.perceptual_hash for pair in pairs]):
        photos.merge(first, second)
    first_seen: dict[str, str] = {}
    for pair in pairs:
        for label in filter(None, (pair.clear.sha256, pair.hazy.sha256, pair.candidate.scene)):
            photos.merge(first_seen.setdefault(label, pair.clear.perceptual_hash), pair.clear.perceptual_hash)
    names: dict[str, str] = {}
    for pair in sorted(pairs, key=lambda pair: pair.clear.sha256):
        names.setdefault(photos[pair.clear.perceptual_hash], pair.clear.sha256[:16])
    return [names[photos[pair.clear.perceptual_hash]] for pair in pairs]


def assign_splits(
    pairs: Sequence[SoundPair], scenes: Sequence[str], layout: Layout, options: ShardOptions
) -> list[Split]:
    """Each pair's split. The layout's notes say how it came about."""
    sizes: dict[Split, float | None] = {"test": options.test, "val": options.val}
    given = [pair.candidate.split for pair in pairs]
    has_own = len(set(given)) > 1 or bool(layout.splits_from)
    if has_own:
        owner = layout.splits_from or "the dataset"
        for split, size in sizes.items():
            if size is not None and split in given:
                raise InputError(
                    f"{owner} already sets the {split} split. Remove {split}, or list every split in a CSV "
                    "given as --splits.",
                    (split,),
                )
        unnamed = (
            f" {given.count(None)} pairs with none follow their scene, or else train."
            if None in given
            else ""
        )
        layout.notes.append(f"Kept the splits that {owner} gives.{unnamed}")
    else:
        given = _customary(pairs, layout, [split for split in sizes if sizes[split] is None])

    by_scene: dict[str, Split] = dict.fromkeys(scenes, "train")
    for scene, own in zip(scenes, given, strict=True):
        by_scene[scene] = max(by_scene[scene], own or "train", key=SPLITS.index)
    free = sorted((scene for scene in by_scene if by_scene[scene] == "train"), key=_lot)
    pool, carved = len(free), set()
    for split, size in sizes.items():
        # Someone who set splits without a test set has chosen to have none.
        if split in given or (size is None and split == "test" and (has_own or pool < 3)):
            continue
        count = _scene_count(split, size, pool, len(free))
        by_scene |= dict.fromkeys(free[:count], split)
        carved.update(free[:count])
        del free[:count]
        if count:
            layout.notes.append(
                f"Held out {count} of {pool} scenes as {split}, chosen by a hash of their content."
            )

    splits = [
        own if has_own and own and scene not in carved else by_scene[scene]
        for scene, own in zip(scenes, given, strict=True)
    ]
    layout.notes += _remarks(pairs, scenes, splits)
    return splits


def _lot(scene: str) -> bytes:
    """A scene's name is the least of its files' hashes, so sorting by it would favour scenes with many."""
    return hashlib.sha256(scene.encode()).digest()


def _scene_count(split: Split, size: float | None, pool: int, free: int) -> int:
    if size is None:
        return min(max(1, round(DEFAULT_SHARE * pool)), MOST_SCENES[split], max(0, free - 1))
    count = size if isinstance(size, int) else max(round(size * pool), int(size > 0))
    if count and count >= free:
        raise InputError(
            f"holding out {count} of the {free} scenes left leaves none to train on. Lower {split}.", (split,)
        )
    return count


def _customary(pairs: Sequence[SoundPair], layout: Layout, wanted: Sequence[Split]) -> list[Split | None]:
    """The held-out pairs of a set numbered like a known one. Bad files count, so skipping moves no other."""
    numbers = {_number(path) for path in (*(pair.clear for pair in layout.candidates), *layout.problems)}
    for name, numbering, val, test in _CUSTOMS:
        if numbers == numbering and len(layout.candidates) <= len(numbering):
            ranges: dict[Split, range] = {"val": val, "test": test}
            held = {split: ranges[split] for split in ranges if split in wanted and ranges[split]}
            if held:
                said = " and ".join(f"{kept[0]}-{kept[-1]} are {split}" for split, kept in held.items())
                layout.notes.append(f"The pairs are numbered like {name}, so by custom {said}.")
            split_of = {number: split for split, kept in held.items() for number in kept}
            return [split_of.get(_number(pair.clear.path)) for pair in pairs]
    return [None] * len(pairs)


def _number(path: str) -> int:
    return next((int(word) for word in identity(stem(path)) if word.isdecimal()), -1)


def _remarks(pairs: Sequence[SoundPair], scenes: Sequence[str], splits: Sequence[Split]) -> list[str]:
    files: dict[str, dict[str, None]] = defaultdict(dict)
    sides: dict[str, dict[Split, str]] = defaultdict(dict)
    for pair, scene, split in zip(pairs, scenes, splits, strict=True):
        files[scene][pair.clear.path] = None
        sides[scene].setdefault(split, pair.hazy.path)
    notes = []
    if repeated := [paths for paths in files.values() if len(paths) > 1]:
        notes.append(
            f"{len(repeated)} of {len(files)} scenes have several clear files, and each counts once, "
            f"such as {some(repeated[0], 3)}."
        )
    if leaks := [found for found in sides.values() if len(found) > 1]:
        example = " and ".join(f"{path} ({split})" for split, path in leaks[0].items())
        notes.append(
            f"Warning: the given splits put {len(leaks)} of {len(files)} scenes on two sides, "
            f"such as {example}. A sweep does not train on a photo that is held out."
        )
    notes += [f"There is no {split} split." for split in SPLITS if split not in splits]
    return notes
