"""Assigns scenes to the training, validation and test splits."""

import hashlib
import posixpath
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence

from data_shards.errors import InputError
from data_shards.ingest.examination import ValidPair
from data_shards.ingest.layout import Layout
from data_shards.ingest.matching import identity
from data_shards.ingest.names import some, stem, words
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.scenes import Scenes
from data_shards.storage.manifest import SPLITS, Split

DEFAULT_SHARE = 0.1
MAX_SCENES: dict[Split, int] = {"test": 200, "val": 50}
"""The default limits. The validation split is smaller because every trial is scored on it."""
_MAX_STRAY_PAIRS = 5

# The NTIRE sets come unsplit, and are known by their numbering: name, numbers, validation, test.
_KNOWN_DATASETS = (
    ("NH-HAZE and Dense-Haze", {*range(1, 56)}, range(46, 51), range(51, 56)),
    ("O-HAZE", {*range(1, 46)}, range(36, 41), range(41, 46)),
    ("I-HAZE", {*range(1, 26), *range(31, 36)}, range(0), range(31, 36)),
    ("I-HAZE", {*range(1, 36)}, range(26, 31), range(31, 36)),
    ("NH-HAZE2", {*range(1, 26)}, range(0), range(21, 26)),
)


def assign_splits(
    pairs: Sequence[ValidPair],
    found: Scenes,
    layout: Layout,
    options: ShardOptions,
    allow_strays: bool = True,
) -> list[Split]:
    """Return each pair's split, and explain the choice in the layout's notes.

    With `allow_strays`, a known dataset keeps its standard split even if a few extra pairs lie beside it.
    """
    scenes = found.names
    sizes: dict[Split, float | None] = {"test": options.test, "val": options.val}
    given = [pair.candidate.split for pair in pairs]
    strays = _strays(layout) if allow_strays else set()
    regular = {pair.candidate.split for pair in pairs if pair.clear.path not in strays}
    has_own = len(regular) > 1 or bool(layout.splits_from)
    chooses_test = bool(options.test) or (options.test is None and not has_own)
    chooses_val = options.val != 0 and not (has_own and "val" in given)
    layout.val_is_default = chooses_val and options.val is None
    if found.doubt and (chooses_test or chooses_val):
        raise InputError(
            f"{found.doubt}, so held-out images could have their neighbours in training. Give the scenes "
            "with `hazesweep shard --scenes` (scenes in a sweep file): folder, a regular expression that "
            "matches the scene's name in a path, or image if each image is its own scene. "
            "You can also list the pairs in a CSV with a scene column.",
            ("scenes",),
        )
    layout.notes += filter(None, [found.note])
    if has_own:
        owner = layout.splits_from or "the dataset"
        for split, size in sizes.items():
            if size is not None and split in given:
                raise InputError(
                    f"{owner} already sets the {split} split. Remove {split}, or list every split in a CSV "
                    "given as --splits.",
                    (split,),
                )
        unnamed = f" {given.count(None)} pairs with none follow their scene, or else train."
        layout.notes.append(f"Kept the splits that {owner} gives.{unnamed if None in given else ''}")
    else:
        wanted = [split for split in sizes if sizes[split] is None]
        given = _standard_splits(pairs, found, layout, strays, wanted)

    by_scene: dict[str, Split] = dict.fromkeys(scenes, "train")
    for scene, own in zip(scenes, given, strict=True):
        by_scene[scene] = max(by_scene[scene], own or "train", key=SPLITS.index)
    free = sorted((scene for scene in by_scene if by_scene[scene] == "train"), key=_shuffle_key)
    pool, carved = len(free), set()
    for split, size in sizes.items():
        # If the dataset's own splits include no test split, do not add one unasked.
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


def split_hazy_photos(found: Scenes, layout: Layout, val: float | None) -> list[Split]:
    """Photos with no ground truth cannot train, so those that are not validation photos are test photos."""
    scenes = sorted(set(found.names), key=_shuffle_key)
    size = MAX_SCENES["val"] if val is None else val
    held = set(scenes[: size if isinstance(size, int) else max(round(size * len(scenes)), int(size > 0))])
    layout.notes += filter(None, [found.note])
    if found.doubt:
        layout.notes.append(
            f"Warning: {found.doubt}. Give the scenes with --scenes (scenes in a sweep file)."
        )
    if len(held) < len(scenes):
        layout.notes.append(
            f"{len(held)} of {len(scenes)} scenes, chosen by a hash, are val. The rest are test."
        )
    return ["val" if scene in held else "test" for scene in found.names]


def _shuffle_key(scene: str) -> bytes:
    """Rehash a scene's name, which is its files' smallest hash and so would sort large scenes first."""
    return hashlib.sha256(scene.encode()).digest()


def _scene_count(split: Split, size: float | None, pool: int, free: int) -> int:
    if size is None:
        return min(max(1, round(DEFAULT_SHARE * pool)), MAX_SCENES[split], max(0, free - 1))
    count = size if isinstance(size, int) else max(round(size * pool), int(size > 0))
    if count and count >= free:
        raise InputError(
            f"holding out {count} of the {free} scenes left leaves none to train on. Lower {split}.", (split,)
        )
    return count


def _strays(layout: Layout) -> set[str]:
    """Return the clear and bad files that lie beside a known dataset but are not part of it."""
    paths = [*(pair.clear for pair in layout.candidates), *layout.problems]
    shapes = Counter(_shape(pair.clear) for pair in layout.candidates)
    usual = shapes.most_common(1)[0][0]
    shapes_of_set = {usual, *(_shape(pair.hazy) for pair in layout.candidates if _shape(pair.clear) == usual)}
    numbers = {_number(path) for path in paths if _shape(path) in shapes_of_set}
    for _, numbering, _, _ in _KNOWN_DATASETS:
        # A dataset whose numbers continue past the known ones, or start at 0, is a different dataset.
        if numbering <= numbers and not any({n - 1, n + 1} & numbering for n in numbers - numbering):
            strays = {
                path for path in paths if _shape(path) not in shapes_of_set or _number(path) not in numbering
            }
            if sum(pair.clear in strays for pair in layout.candidates) <= _MAX_STRAY_PAIRS:
                return strays if _is_one_set(layout, strays, len(numbering)) else set()
    return set()


def _is_one_set(layout: Layout, strays: set[str], size: int) -> bool:
    """Whether the other pairs have one hazy image each, and no split of their own."""
    regular = [pair for pair in layout.candidates if pair.clear not in strays]
    return len(regular) <= size and not any(pair.split for pair in regular)


def _shape(path: str) -> tuple[str, ...]:
    """A path without its numbers and extension, which the files of one set have in common."""
    return tuple(word if word.isalpha() else "#" for word in words(posixpath.splitext(path)[0]))


def _standard_splits(
    pairs: Sequence[ValidPair], scenes: Scenes, layout: Layout, strays: set[str], wanted: Sequence[Split]
) -> list[Split | None]:
    """Apply a known dataset's standard split. Bad files are counted, so skipping one moves no other pair."""
    regular = [pair.clear for pair in layout.candidates if pair.clear not in strays]
    numbers = {_number(path) for path in (*regular, *(layout.problems.keys() - strays))}
    count = len(regular)
    if scenes.note:
        # The tiles of a known set keep its split. Video frames numbered 1-55 are not such a set.
        numbered = {
            (scene, _number(pair.clear.path)) for scene, pair in zip(scenes.names, pairs, strict=True)
        }
        count = len(numbered) if 2 * len(set(scenes.names)) > len(numbered) else sys.maxsize
    for name, numbering, val, test in _KNOWN_DATASETS:
        if numbers == numbering and count <= len(numbering):
            ranges: dict[Split, range] = {"val": val, "test": test}
            held = {split: ranges[split] for split in ranges if split in wanted and ranges[split]}
            if held:
                said = " and ".join(f"{kept[0]}-{kept[-1]} are {split}" for split, kept in held.items())
                layout.notes.append(f"The pairs are numbered like {name}, so by custom {said}.")
            if others := [pair.hazy.path for pair in pairs if pair.clear.path in strays]:
                layout.notes.append(f"Warning: these stray pairs are no part of that set: {some(others)}.")
            split_of = {number: split for split, kept in held.items() for number in kept}
            return [None if p.clear.path in strays else split_of.get(_number(p.clear.path)) for p in pairs]
    return [None] * len(pairs)


def _number(path: str) -> int:
    return next((int(word) for word in identity(stem(path)) if word.isdecimal()), -1)


def _remarks(pairs: Sequence[ValidPair], scenes: Sequence[str], splits: Sequence[Split]) -> list[str]:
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
