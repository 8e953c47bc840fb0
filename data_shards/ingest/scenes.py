"""Groups pairs into scenes. A scene is one photo with its copies and tiles, or one clip."""

import functools
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from data_shards.errors import InputError
from data_shards.ingest import likeness
from data_shards.ingest.examination import ValidPair
from data_shards.ingest.grouping import FRAME_WORDS, TILE_WORDS, groupings, in_order
from data_shards.ingest.names import some, stem, words
from data_shards.ingest.sides import by_folder
from data_shards.storage.overlap import hash_distance, same_photos

_NEXT_FRAME_BITS = 92  # Between the same photo's 32 and a different scene's 128.
_MIN_SEAMS = 4
_MIN_CLIP_FRAMES = 5
"""A shorter run of overlapping images is taken as separate photos of one place, and not as a clip."""


class Scenes(NamedTuple):
    names: list[str]
    """Each pair's scene. It is named by content, so that no split depends on a path."""
    note: str
    """A note for the user if frames or tiles were grouped, and otherwise empty."""
    doubt: str
    """Describes apparent frames or tiles that could not be grouped. Empty if there are none."""


def find_scenes(pairs: Sequence[ValidPair], rule: str | None) -> Scenes:
    """Group `pairs` by the user's `rule` (see `ShardOptions.scenes`), or by names and content if None."""
    finder = _Finder(pairs)
    photos = finder.scenes.n_subsets
    if rule is None:
        finder.infer(list(dict.fromkeys(pair.clear.path for pair in pairs if not pair.candidate.scene)))
    elif rule != "image":
        finder.join_by((_label(path, rule), path) for path in finder.pairs)
    names: dict[str, str] = {}
    for pair in sorted(pairs, key=_file_hash):
        names.setdefault(finder.scenes[pair.clear.path], _file_hash(pair)[:16])
    note = ""
    if len(names) < photos:
        largest = some(in_order(sorted(max(finder.scenes.subsets(), key=len))), 3)
        note = f"Frames of one clip and tiles of one photo are one scene, such as {largest}."
        if len(names) == 1 and rule is None:
            finder.doubt = f"all the images seem to come from one clip or one photo ({largest})"
    return Scenes([names[finder.scenes[pair.clear.path]] for pair in pairs], note, finder.doubt)


def _marks(pair: ValidPair) -> tuple[str, ...]:
    """Two pairs that share any of these show one scene."""
    return pair.clear.perceptual_hash, pair.clear.sha256, pair.hazy.sha256, pair.candidate.scene


def _file_hash(pair: ValidPair) -> str:
    return pair.clear.file_sha256 or pair.clear.sha256


def _label(path: str, rule: str) -> str:
    if rule == "folder":
        return posixpath.dirname(path)
    if not (found := re.search(rule, path)):
        raise InputError(
            f"'{rule}' does not match {path}. Give folder, image, or a regular expression that matches "
            "the scene's name in every clear image's path.",
            ("scenes",),
        )
    return repr(found.groups() or found[0])


class _Finder:
    """Merges the clear images' paths into scenes, with a union-find structure."""

    def __init__(self, pairs: Sequence[ValidPair]) -> None:
        self.pairs = {pair.clear.path: pair for pair in pairs}
        self.scenes = DisjointSet(self.pairs)
        self.doubt = ""
        self._overlap = functools.cache(self._overlap_uncached)
        self.join_by((label, pair.clear.path) for pair in pairs for label in _marks(pair) if label)
        path_of = {pair.clear.perceptual_hash: pair.clear.path for pair in pairs}
        for first, second in same_photos(list(path_of)):
            self.scenes.merge(path_of[first], path_of[second])

    def join_by(self, labelled: Iterable[tuple[str, str]]) -> None:
        first_seen: dict[str, str] = {}
        for label, path in labelled:
            self.scenes.merge(first_seen.setdefault(label, path), path)

    def infer(self, paths: Sequence[str]) -> None:
        """Group by file name, then by folder, and what is left by content."""
        left = dict.fromkeys(paths)
        for grouping in groupings(paths):
            kept = ([path for path in group if path in left] for group in grouping.groups)
            groups = [in_order(group) for group in kept if group]
            if self._is_confirmed(groups, grouping.is_certain):
                for group in groups:
                    for path in group:
                        self.scenes.merge(group[0], path)
                        del left[path]
        for members in by_folder(left).values():
            self._cut_into_clips(self._distinct(in_order(members)))
        self._join_lookalikes(self._distinct(left))

    def _is_confirmed(self, groups: list[list[str]], is_certain: bool) -> bool:
        distinct = [self._distinct(group) for group in groups]
        steps = [step for group in distinct for step in pairwise(group)]
        # Folders such as level1 and level2 that repeat the same photos are haze levels, not clips.
        overall = self._distinct(path for group in groups for path in group)
        repeats = sum(map(len, distinct)) > 1.5 * len(overall)
        if not steps or repeats:
            return False
        if is_certain:
            return True
        sample = steps[:: 1 + len(steps) // 200]
        # Two groups, such as indoor and outdoor, are more likely subsets, and are better cut by content.
        return len(groups) > 2 and (self._are_tiles(sample) or self._are_frames(sample))

    def _cut_into_clips(self, paths: list[str]) -> None:
        """Join the frames of one folder, which may be numbered straight through several clips."""
        steps = list(pairwise(paths))
        is_video = len(steps) > 2 and self._are_frames(steps)
        if is_video:
            # Looking past the next frame, so that a flash or a blurred frame does not end a clip.
            for gap in (1, 2, 3):
                for first, second in zip(paths, paths[gap:], strict=False):
                    if not self.scenes.connected(first, second) and self._follows(first, second):
                        self.scenes.merge(first, second)
        else:
            for clip in _clips(step for step in steps if self._overlap(*step)):
                self.join_by(("", path) for path in clip)
        if len(steps) < 3:
            return
        counts = Counter(word for path in paths for word in words(stem(path)))
        common = {word for word, count in counts.items() if 2 * count > len(paths)}
        if common & TILE_WORDS or self._are_tiles(steps):
            self.doubt = f"{some(paths, 3)} seem to be tiles, but no name says which photo each comes from"
        elif common & FRAME_WORDS and not is_video:
            self.doubt = f"{some(paths, 3)} are named as frames, but nothing shows where each clip ends"

    def _join_lookalikes(self, paths: list[str]) -> None:
        """Join frames whose names are in no order, if most of the images turn out to be frames."""
        if len(paths) < _MIN_CLIP_FRAMES:
            return
        thumbnails = [self.pairs[path].clear_thumbnail for path in paths]
        # A sample comes first, since comparing every image with every other is slow in a large dataset.
        for every in (1 + len(paths) // 200, 1):
            found = ((paths[one], paths[other]) for one, other in likeness.lookalikes(thumbnails, every))
            links = [link for link in found if self.scenes.connected(*link) or self._overlap(*sorted(link))]
            if 2 * every * len({first for first, _ in links}) <= len(paths):
                return
        clips = _clips(links)
        if 2 * sum(map(len, clips)) > len(paths):
            self.join_by((str(number), path) for number, clip in enumerate(clips) for path in clip)

    def _distinct(self, paths: Iterable[str]) -> list[str]:
        """One path for each picture. Repositories often copy a clear image for each of its hazy versions."""
        return list({self.pairs[path].clear.perceptual_hash: path for path in paths}.values())

    def _follows(self, first: str, second: str) -> bool:
        hashes = (self.pairs[path].clear.perceptual_hash for path in (first, second))
        return hash_distance(*hashes) <= _NEXT_FRAME_BITS or self._overlap(first, second)

    def _overlap_uncached(self, first: str, second: str) -> bool:
        return likeness.overlaps(self.pairs[first].clear_thumbnail, self.pairs[second].clear_thumbnail)

    def _are_frames(self, steps: Sequence[tuple[str, str]]) -> bool:
        return 2 * sum(self._follows(*step) for step in steps) > len(steps)

    def _are_tiles(self, steps: Sequence[tuple[str, str]]) -> bool:
        """Whether many images continue the one before. The last tile of a row does not."""
        seams = sum(likeness.adjoins(*(self.pairs[path].clear_thumbnail for path in step)) for step in steps)
        return seams >= max(_MIN_SEAMS, len(steps) / 4)


def _clips(links: Iterable[tuple[str, str]]) -> list[set[str]]:
    """The connected sets of linked images that are large enough to be clips."""
    joined = DisjointSet()
    for first, second in links:
        joined.add(first)
        joined.add(second)
        joined.merge(first, second)
    return [clip for clip in joined.subsets() if len(clip) >= _MIN_CLIP_FRAMES]
