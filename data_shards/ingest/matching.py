"""Which clear file a hazy file belongs to, by their names. Never by their order."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from data_shards.ingest.names import SIDE_WORDS, Words, folded, stem, words

Matches = dict[str, list[str]]
"""The clear files that each hazy file could belong to. Exactly one makes a pair."""


def identity(name: str, markers: frozenset[str] = SIDE_WORDS) -> Words:
    """What is left of a name without the words that mark its side."""
    return tuple(word for word in words(name) if word not in markers)


def match(
    hazy: Sequence[str], clear: Sequence[str], markers: frozenset[str] = SIDE_WORDS, by_id: bool = True
) -> Matches:
    """By the same name, else by an id at the start of the name, at its end, or in its folder's name.

    One of the three serves all the files. Otherwise `1400_1`, with its `1400` missing, would pair with `1`.
    """
    by_stem, by_identity = defaultdict(list), defaultdict(list)
    for path in clear:
        by_stem[folded(stem(path))].append(path)
        by_identity[identity(stem(path), markers)].append(path)
    names = {path: identity(stem(path), markers) for path in hazy}
    same = {
        path: by_stem.get(folded(stem(path))) or by_identity.get(name, []) for path, name in names.items()
    }
    if not by_id:
        return same

    def by_part(parts: Callable[[Words], list[Words]]) -> Matches:
        # Where `1` and `1_2` are both clear images, `1_3` has lost its own and is no version of `1`.
        ids = by_identity.keys() - {part for name in by_identity for part in parts(name)}
        return {
            path: same[path] or next((by_identity[part] for part in parts(name) if part in ids), [])
            for path, name in names.items()
        }

    by_start = by_part(lambda name: [name[:end] for end in range(len(name))])
    by_end = by_part(lambda name: [name[start + 1 :] for start in range(len(name))])
    by_folder = {path: by_identity.get(identity(path.split("/")[-2:][0], markers), []) for path in hazy}
    best = max(by_start, by_end, by_folder, key=lambda reading: len(matched(reading)))
    if best is by_end and all(by_start.values()):
        # `1_1`, `1_2` and `1_3` may be three scenes, or one scene whose neighbours have lost their haze.
        return {path: sorted({*by_start[path], *by_end[path]}) for path in hazy}
    return best


def matched(matches: Matches) -> set[str]:
    return {path for found in matches.values() for path in found}
