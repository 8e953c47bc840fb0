"""Proposes groups of frames or tiles from the clear images' paths. `scenes` checks them by content."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from data_shards.ingest.matching import identity, without_shared_ending
from data_shards.ingest.names import Words, shared_folder, split_word, stem
from data_shards.ingest.sides import by_folder

TILE_WORDS = frozenset({"tile", "patch", "crop", "sub", "block"})
FRAME_WORDS = frozenset({"frame", "frames"})
_CLIP_WORDS = frozenset({"clip", "video", "vid", "seq", "sequence", "scene"})
_SUBSET_WORDS = frozenset({"part", "batch", "set", "subset", "dataset", "chunk", "shard", "fold", "camera"})

# These read the words of a name, joined by spaces. The first group names the photo or clip.
_MARKED_PIECE = re.compile(
    rf"(.+?) (?:(?:{'|'.join(sorted(TILE_WORDS | FRAME_WORDS))}|s|f)(?: \d+)+"
    r"|(?:x|y|r|row|top) \d+ (?:x|y|c|col|column|left) \d+(?: .*)?)"
)
_MARKED_CLIP = re.compile(rf"(?:frame \d+ )?((?:.+ )?(?:{'|'.join(sorted(_CLIP_WORDS))}) \d+)(?: .*)?")
_COORDINATES = re.compile(r"(.+?) (\d{1,5}) (?:x )?(\d{1,5})")
_LEADING_INDEX = re.compile(r"\d+ (.+)")
_INDEX = re.compile(r"(.+) \d+")

_MIN_NUMBERED_GROUPS = 3
_MAX_DAY_OF_MONTH = 31

_Groups = dict[str, list[re.Match[str]]]
"""The names that match a pattern, by the photo or clip that they name."""


class Grouping(NamedTuple):
    """Sibling groups of paths, each of which may be one clip or the tiles of one photo."""

    groups: list[list[str]]
    is_certain: bool
    """Whether the names alone prove the grouping, so that the images need not be compared."""


def in_order(paths: Sequence[str]) -> list[str]:
    """Sort paths naturally, so that frame 10 follows frame 9 even without zero padding."""
    return sorted(paths, key=lambda path: ([word.zfill(20) for word in identity(stem(path))], path))


def groupings(paths: Sequence[str]) -> Iterator[Grouping]:
    """Yield every candidate grouping of these files, the most reliable first."""
    folders = [_by_name(members) for members in by_folder(paths).values()]
    for names in folders:
        yield from _by_pattern(names, _MARKED_CLIP, lambda groups: True)
        yield from _by_pattern(names, _MARKED_PIECE, _name_their_photos)
        yield from _by_pattern(names, _COORDINATES, _are_coordinates)
    yield from _by_folder_name(paths)
    # After folders, since in a folder of tiles, `2_3` is a row and a column rather than a photo and a tile.
    for names in folders:
        yield from _by_pattern(names, _LEADING_INDEX, lambda groups: False)
        yield from _by_pattern(names, _INDEX, _are_counted_afresh)


def _by_name(paths: Sequence[str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for path, name in without_shared_ending(paths).items():
        names[" ".join(name)].append(path)
    return names


def _by_pattern(
    names: dict[str, list[str]], pattern: re.Pattern[str], is_certain: Callable[[_Groups], bool]
) -> Iterator[Grouping]:
    groups: _Groups = defaultdict(list)
    for found in filter(None, map(pattern.fullmatch, names)):
        groups[found[1]].append(found)
    if any(len(found) > 1 for found in groups.values()) and (
        (certain := is_certain(groups)) or pattern in (_INDEX, _LEADING_INDEX)
    ):
        members = [[path for name in found for path in names[name[0]]] for found in groups.values()]
        yield Grouping(members, certain)


def _by_folder_name(paths: Sequence[str]) -> Iterator[Grouping]:
    """Group by sibling folders, ignoring those that only name a side or a split, such as `gt`."""
    wrapper = shared_folder(paths)
    marked: dict[tuple[Words, ...], list[str]] = defaultdict(list)
    siblings: dict[tuple[Words, ...], dict[Words, list[str]]] = defaultdict(lambda: defaultdict(list))
    for members in by_folder(paths).values():
        folder = posixpath.dirname(members[0].removeprefix(wrapper))
        parts = tuple(filter(None, map(identity, folder.split("/"))))
        own = [depth for depth, part in enumerate(parts) if not all(map(split_word, part))]
        clips = [depth for depth in own if _CLIP_WORDS & {*parts[depth]} and _is_numbered(parts[depth])]
        if clips:
            marked[parts[: clips[-1] + 1]] += members
        elif own:
            siblings[parts[: own[-1]] + parts[own[-1] + 1 :]][parts[own[-1]]] += members
    yield Grouping(list(marked.values()), True)
    for groups in siblings.values():
        names = [identity(stem(path)) for members in groups.values() for path in members]
        are_pieces = len(groups) > 1 and all((TILE_WORDS | FRAME_WORDS) & {*name} for name in names)
        is_certain = are_pieces or _are_numbered_clips(list(groups), [name[-1:] for name in names])
        yield Grouping(list(groups.values()), is_certain)


def _name_their_photos(groups: _Groups) -> bool:
    """`train_patch_1` names no photo, but `0001_patch_1` does, and so does `a_patch_1` beside `b_patch_1`."""
    return len(groups) > 1 or _is_numbered(next(iter(groups)).split())


def _is_numbered(name: Sequence[str]) -> bool:
    return any(word.isdecimal() for word in name) and _SUBSET_WORDS.isdisjoint(name)


def _are_numbered_clips(names: Sequence[Sequence[str]], indices: Sequence[object]) -> bool:
    """Whether many groups have a number for a name, and count their members from the same start."""
    numbered = sum(map(_is_numbered, names))
    return numbered >= max(_MIN_NUMBERED_GROUPS, len(names) / 2) and 2 * len(set(indices)) <= len(indices)


def _are_counted_afresh(groups: _Groups) -> bool:
    indices = [name[0].split()[-1] for found in groups.values() for name in found]
    return _are_numbered_clips([name.split() for name in groups], indices)


def _are_coordinates(groups: _Groups) -> bool:
    """Whether the last two numbers are a row and a column, or pixel offsets, rather than a date."""
    places = [[(int(name[2]), int(name[3])) for name in found] for found in groups.values()]
    spread = [group for group in places if all(len(set(axis)) > 1 for axis in zip(*group, strict=True))]
    if len(groups) < 2 or 2 * len(spread) < len(groups):
        return False
    from_corner = sum((0, 0) in group or (1, 1) in group for group in spread)
    are_offsets = all(max(axis) > _MAX_DAY_OF_MONTH for axis in zip(*spread[0], strict=True))
    return 2 * from_corner >= len(spread) or (are_offsets and all(_is_numbered(n.split()) for n in groups))
