"""Sorts a dataset's images into sides: hazy, clear, or neither."""

import fnmatch
import glob
import itertools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from data_shards.errors import InputError
from data_shards.ingest.matching import match
from data_shards.ingest.names import FIGURE_WORDS, Side, folded, shared_folder, side_of, some, stem, words
from data_shards.ingest.options import ShardOptions

Sides = dict[Side | None, list[str]]


def find_sides(images: Sequence[str], options: ShardOptions, by_words_alone: bool = False) -> Sides:
    """Sort `images` by the words in their paths, except for a side that `options` selects.

    Unless `by_words_alone`, figures belong to neither side, and a dataset's own name marks no side.
    """
    wrapper = shared_folder(images)
    side_by_path: dict[str, Side | None] = {}
    folders = {f"{folder}/".removeprefix(wrapper): paths for folder, paths in by_folder(images).items()}
    datasets = set() if by_words_alone else _dataset_folders(folders)
    for folder, paths in folders.items():
        side_by_path |= _sides_in_folder("" if side_folder(folder) in datasets else folder, paths)
    if not by_words_alone:
        side_by_path |= dict.fromkeys(_figures(folders, side_by_path), "other")
    patterns: dict[Side, str | None] = {"hazy": options.hazy, "clear": options.clear}
    chosen = {side: _selected(images, pattern, side) for side, pattern in patterns.items() if pattern}
    if both := chosen.get("hazy", set()) & chosen.get("clear", set()):
        raise InputError(f"--hazy and --clear both select {some(sorted(both))}. Narrow one.", ("hazy",))
    sides: Sides = defaultdict(list)
    for path in images:
        inferred = None if side_by_path[path] in chosen else side_by_path[path]
        sides[next((side for side in chosen if path in chosen[side]), inferred)].append(path)
    return sides


def side_folder(folder: str) -> str:
    """The path down to the innermost folder that names a side: `OTS/haze` for `OTS/haze/part1`."""
    parts = folder.split("/")
    while parts and not side_of(parts[-1]):
        parts.pop()
    return "/".join(parts)


def by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for path in paths:
        folders[posixpath.dirname(path)].append(path)
    return folders


def describe(paths: Iterable[str]) -> str:
    counts = Counter(posixpath.dirname(path) for path in paths)
    return some((f"{count} in {folder or '.'}/" for folder, count in counts.items()), 8)


def _dataset_folders(folders: Mapping[str, list[str]]) -> set[str]:
    """Return the folders that contain both sides. The `Haze` in `Haze1k_thin` names a dataset, not a side."""
    below: dict[str, set[Side | None]] = defaultdict(set)
    for folder, paths in folders.items():
        inner = side_folder(folder)
        named = {side_of(stem(path)) for path in paths}
        for outer in map(str, PurePosixPath(folder).parents):
            if len(outer) < len(inner):
                below[outer].add(side_of(posixpath.basename(inner)))
            elif named >= {"hazy", "clear"}:
                below[outer] |= named
    # Images that lie directly in such a folder still take its side.
    return {outer for outer in below if below[outer] >= {"hazy", "clear"} and f"{outer}/" not in folders}


def _figures(folders: Mapping[str, list[str]], sides: Mapping[str, Side | None]) -> list[str]:
    """The images in folders such as `figures` and `results`, unless they hold most of the clear images."""

    def is_for_figures(folder: str) -> bool:
        parts = folder.split("/")
        outside_sides = itertools.takewhile(lambda part: side_of(part) not in ("hazy", "clear"), parts)
        return any(FIGURE_WORDS.intersection(words(part)) for part in outside_sides)

    figures = [path for folder, paths in folders.items() if is_for_figures(folder) for path in paths]
    everywhere, in_figures = Counter(sides.values()), Counter(sides[path] for path in figures)
    is_extra = everywhere["clear"] > 2 * in_figures["clear"] and everywhere["hazy"] > in_figures["hazy"]
    return figures if is_extra else []


def _sides_in_folder(folder: str, paths: list[str]) -> dict[str, Side | None]:
    by_name = {path: side_of(stem(path)) for path in paths}
    hazy, clear, plain = (
        [path for path in paths if by_name[path] == side] for side in ("hazy", "clear", None)
    )
    if hazy or clear:
        # A folder that holds both sides may mark only one of them.
        hazy, clear = hazy or plain, clear or plain
        if 2 * sum(map(bool, match(hazy, clear).values())) > len(hazy):
            by_name.update((path, "hazy") for path in hazy)
            by_name.update((path, "clear") for path in clear)
            return by_name
    # Otherwise the folder outranks the names: rearranged copies have files such as GT/01_hazy.png.
    side = side_of(posixpath.basename(side_folder(folder)))
    return {path: named if named in ("depth", "other") else side or named for path, named in by_name.items()}


def _selected(images: Sequence[str], pattern: str, side: Side) -> set[str]:
    """The images that a folder or glob names: from the top of the dataset, or failing that at any depth."""
    written = posixpath.normpath(folded(pattern))
    paths = {path: f"{folded(path)}/" for path in images}
    starts = ("", glob.escape(folded(shared_folder(images))), "*/")
    # Literally first, since a folder's name may hold brackets.
    for start, rest in itertools.product(starts, (glob.escape(written), written.replace("**/", "*"))):
        if selected := {path for path in images if fnmatch.fnmatchcase(paths[path], f"{start}{rest}/*")}:
            return selected
    raise InputError(
        f"--{side} '{pattern}' selects no image. Give a folder or a glob, relative to the dataset, "
        f"whose images are: {describe(images)}.",
        (side,),
    )
