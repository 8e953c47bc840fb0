"""Finds the hazy and clear pairs in a tree of images, by general rules that name no dataset."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from data_shards.errors import InputError
from data_shards.ingest.chooser import PairChooser, find_series
from data_shards.ingest.files import Files, images_among
from data_shards.ingest.layout import Candidate, Layout
from data_shards.ingest.matching import Matches, identity, match, matched
from data_shards.ingest.names import SIDE_WORDS, Words, shared_folder, some, split_of, split_word, stem, words
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sides import by_folder, describe, find_sides, side_folder
from data_shards.storage.manifest import SPLITS, Split


def find_pairs(files: Files, options: ShardOptions, by_words_alone: bool = False) -> Layout:
    """Pair files by name. If names are ambiguous, compare the images, unless `by_words_alone`."""
    images = images_among(files)
    sides = find_sides(images, options, by_words_alone)
    hazy, clear = sides["hazy"], sides["clear"]
    if not (hazy and clear):
        missing = " or ".join(side for side, paths in (("hazy", hazy), ("clear", clear)) if not paths)
        raise InputError(
            f"no file or folder name says which images are {missing}. Found: {describe(images)}.\n"
            "  If they are pairs, use --hazy and --clear (a folder or a glob each), or list them in a CSV.\n"
            "  If they are hazy photos with no ground truth, use --hazy-only. In a sweep file, give the "
            "source `role: objective`, or `role: test` and `hazy_only: true`.\n"
            "  If they are clear photos, --haze medium synthesises hazy ones. In a sweep file, that is "
            "`haze: {density: medium}`."
        )
    wrapper = shared_folder([*hazy, *clear])
    markers = SIDE_WORDS | _glob_words(options.hazy) | _glob_words(options.clear)
    matches: Matches = {}
    expected = set() if options.hazy else set(clear)
    unmarked = [] if options.clear else find_series(sides[None])
    chooser = PairChooser(files, markers, partial(_series_near, unmarked) if unmarked else None)
    for hazy_group, clear_group in groups(hazy, clear, wrapper):
        if by_words_alone:
            matches |= match(hazy_group, clear_group, markers)
        else:
            matches |= chooser.match(hazy_group, clear_group)
        expected.update(clear_group)
    hazy = [path for path in hazy if path not in chooser.rejected]
    expected -= chooser.rejected
    _refuse_rivals(matches, options)

    layout = Layout()
    for path in hazy:
        found = matches[path]
        if len(found) == 1:
            layout.candidates.append(Candidate(path, found[0], named_split(wrapper, path, found[0])))
        else:
            layout.problems[path] = f"it could belong to {some(found)}" if found else "it has no clear image"
    if not layout.candidates:
        raise InputError(
            f"no hazy image ({describe(hazy)}) shares a name or an id with one clear image "
            f"({describe(clear)}): compare {hazy[0]} with {some(matches[hazy[0]] or clear[:1])}. "
            "Name the right images with --hazy and --clear, or list the pairs in a CSV."
        )
    used = matched(matches)
    layout.problems |= dict.fromkeys(sorted(expected - used), "it has no hazy image")
    example = layout.candidates[0]
    layout.notes.append(
        f"Paired hazy images ({describe(hazy)}) with clear ones ({describe(sorted(used))}) by name, "
        f"such as {example.hazy} with {example.clear}."
    )
    if unused := sorted(set(images) - set(hazy) - expected - used):
        layout.notes.append(f"Left out images that belong to neither side: {describe(unused)}.")
    return layout


def named_split(wrapper: str, *paths: str) -> Split | None:
    """The split that the folders of these files name, below the folder that wraps the whole dataset."""
    folders = (posixpath.dirname(path.removeprefix(wrapper)) for path in paths)
    return next(filter(None, map(split_of, folders)), None)


def _glob_words(pattern: str | None) -> set[str]:
    """In `*_a.png`, the `a` marks a side."""
    name = stem(pattern or "")
    return {word for word in words(name) if word.isalpha()} if "*" in name else set()


def groups(hazy: Sequence[str], clear: Sequence[str], wrapper: str) -> list[tuple[list[str], list[str]]]:
    """Group the hazy and clear files so that ids are unique, since they may restart in `train` and `test`.

    A folder's place is the words of its path that both sides use. Hazy files go with the clear files of the
    same place, or else of the nearest place that contains it.
    """
    hazy_folders, clear_folders = by_folder(hazy), by_folder(clear)
    place = {folder: _place(f"{folder}/".removeprefix(wrapper)) for folder in (*hazy_folders, *clear_folders)}
    hazy_words, clear_words = (
        {word for folder in folders for word in place[folder]} for folders in (hazy_folders, clear_folders)
    )
    shared = hazy_words & clear_words
    if hazy_words & set(SPLITS) and clear_words & set(SPLITS):
        shared.update(SPLITS)
    clear_at: dict[frozenset[str], list[str]] = defaultdict(list)
    hazy_at: dict[tuple[frozenset[str], ...], list[str]] = defaultdict(list)
    for folder, paths in clear_folders.items():
        clear_at[place[folder] & shared] += paths
    for folder, paths in hazy_folders.items():
        own = place[folder] & shared
        around = [own] if own in clear_at else [other for other in clear_at if other < own]
        nearest = max(map(len, around), default=0)
        hazy_at[tuple(other for other in around if len(other) == nearest)] += paths
    return [(paths, [path for at in places for path in clear_at[at]]) for places, paths in hazy_at.items()]


def _series_near(unmarked: list[list[str]], hazy: str) -> list[list[str]]:
    """The part of each series that shares the hazy file's place, such as `train`."""
    found = (groups([hazy], series, shared_folder([hazy, *series]))[0][1] for series in unmarked)
    return list(filter(None, found))


def _place(folder: str) -> frozenset[str]:
    # RESIDE's subsets are both for training, and each numbers its own photos.
    kept = (word for word in identity(folder) if word in ("its", "ots") or not split_word(word))
    return frozenset(filter(None, (*kept, split_of(folder))))


def _refuse_rivals(matches: Matches, options: ShardOptions) -> None:
    """Refuse two folders with the same hazy names, such as `hazy` and `hazy_restored`, as ambiguous."""
    if options.hazy:
        return
    first_seen: dict[tuple[Words, str], tuple[str, str]] = {}
    for folder, paths in by_folder(path for path in matches if matches[path]).items():
        root = side_folder(folder) or folder
        for path in paths:
            rival_root, rival = first_seen.setdefault((identity(stem(path)), matches[path][0]), (root, path))
            if rival_root != root:
                raise InputError(
                    f"both {rival} and {path} look like the hazy version of {matches[path][0]}. "
                    "Choose with --hazy: one folder, or a glob that takes both."
                )
