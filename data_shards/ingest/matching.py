"""Matches hazy files with clear files by name, and never by order."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from data_shards.ingest.names import SIDE_WORDS, Words, folded, stem, words

Matches = dict[str, list[str]]
"""The clear files that each hazy file could belong to. Exactly one makes a pair."""


def identity(name: str, markers: frozenset[str] = SIDE_WORDS) -> Words:
    """Return the words of `name` without the `markers` that say whether it is hazy or clear."""
    return tuple(word for word in words(name) if word not in markers)


def without_shared_ending(paths: Sequence[str], markers: frozenset[str] = SIDE_WORDS) -> dict[str, Words]:
    """Each file's identity without the words that end all of them, such as `image` in `1_Image_.bmp`."""
    names = {path: identity(stem(path), markers) for path in paths}
    shared = len(os.path.commonprefix([name[:0:-1] for name in names.values()]))  # noqa: RUF071
    if len(paths) == 1:
        shared = int(len(name := names[paths[0]]) > 1 and name[-1].isalpha())
    return {path: name[: len(name) - shared] for path, name in names.items()}


def match(
    hazy: Sequence[str], clear: Sequence[str], markers: frozenset[str] = SIDE_WORDS, by_id: bool = True
) -> Matches:
    """By the same name, else by an id at the start of the name, at its end, or in its folder's name.

    One rule is used for all the files. Otherwise `1400_1`, with its `1400` missing, would pair with `1`.
    """
    ids = {path: identity(stem(path), markers) for path in clear}
    same, by_start, by_end, by_folder = match_by_rule(hazy, ids, markers)
    if not by_id:
        return same
    best = max(by_start, by_end, by_folder, key=lambda matches: len(matched(matches)))
    if best is by_end and all(by_start.values()):
        # `1_1`, `1_2` and `1_3` may belong to clear images 1, 2 and 3, or all to 1. Report both.
        return {path: sorted({*by_start[path], *by_end[path]}) for path in hazy}
    return best


def match_by_rule(hazy: Sequence[str], clear: Mapping[str, Words], markers: frozenset[str]) -> list[Matches]:
    """Return the matches under each of the four rules of `match`. `clear` maps paths to identities."""
    by_stem, by_identity = defaultdict(list), defaultdict(list)
    for path, name in clear.items():
        by_stem[folded(stem(path))].append(path)
        by_identity[name].append(path)
    names = {path: identity(stem(path), markers) for path in hazy}
    same = {
        path: _in_same_folder(path, by_stem.get(folded(stem(path))) or by_identity.get(name, []))
        for path, name in names.items()
    }

    def by_part(parts: Callable[[Words], list[Words]]) -> Matches:
        # If `1` and `1_2` are both clear images, `1_3` lacks its clear image and must not pair with `1`.
        ids = by_identity.keys() - {part for name in by_identity for part in parts(name)}
        return {
            path: same[path] or next((by_identity[part] for part in parts(name) if part in ids), [])
            for path, name in names.items()
        }

    by_start = by_part(lambda name: [name[:end] for end in range(len(name))])
    by_end = by_part(lambda name: [name[start + 1 :] for start in range(len(name))])
    by_folder = {path: by_identity.get(identity(path.split("/")[-2:][0], markers), []) for path in hazy}
    return [same, by_start, by_end, by_folder]


def _in_same_folder(hazy: str, found: list[str]) -> list[str]:
    """Clips such as `C001_2` and `C002_1` have the same words and frame names, so word order decides."""
    if len(found) < 2:
        return found
    own = _folder_numbers(hazy)
    same = [path for path in found if _folder_numbers(path) == own]
    return same if len(own) > 1 and same else found


def _folder_numbers(path: str) -> list[str]:
    return [word for word in words(path.rpartition("/")[0]) if word.isdecimal()]


def matched(matches: Matches) -> set[str]:
    return {path for found in matches.values() for path in found}
