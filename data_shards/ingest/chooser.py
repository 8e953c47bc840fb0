"""Chooses among several pairings that the file names allow, by comparing the images.

A series is the images that share a folder and a pattern of names, such as every `N_depth.png` in `gt`.
"""

import functools
import posixpath
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from data_shards.errors import InputError
from data_shards.ingest import matching
from data_shards.ingest.files import Files, suffix
from data_shards.ingest.likeness import UNRELATED_BITS, Preview, preview
from data_shards.ingest.matching import Matches
from data_shards.ingest.names import NOT_PHOTO_WORDS, Words, split_word, stem, words
from data_shards.ingest.sides import by_folder
from data_shards.storage.overlap import hash_distance

Pairing = dict[str, str]
"""One candidate pairing: the clear file of each hazy file that has one."""

_SAMPLED_PAIRS = 7


class Fit(IntEnum):
    """How well a pairing's images look like hazy and clear photos of one scene. Lower is better."""

    GOOD = 0
    NAMED_AS_NO_PHOTO = 1
    UNRELATED = 2
    MAP = 3
    UNUSABLE = 4


class PairChooser:
    """Matches hazy files with clear ones. It decodes a few images only if the names are ambiguous."""

    def __init__(
        self, files: Files, markers: frozenset[str], unmarked_near: Callable[[str], list[list[str]]] | None
    ) -> None:
        """`unmarked_near` returns the unlabelled series near a hazy file, which may replace maps."""
        self._files, self._markers, self._unmarked_near = files, markers, unmarked_near
        self._preview = functools.cache(self._read)
        self.rejected: set[str] = set()
        """The files of each series that fitted worse than another. They belong to neither side."""

    def match(self, hazy: Sequence[str], clear: Sequence[str]) -> Matches:
        """Return the possible clear files of each hazy file."""
        named, clear_series = matching.match(hazy, clear, self._markers), find_series(clear)
        matches: Matches = {}
        losers: list[list[str]] = []
        hazy_series = find_series(hazy)
        for series in hazy_series:
            matches |= self._best({path: named[path] for path in series}, clear_series, losers)
        if len(hazy_series) > 1:
            self._reject_false_hazy(hazy_series, matches)
        used = matching.matched(matches)
        self.rejected.update(path for series in losers if used.isdisjoint(series) for path in series)
        return matches

    def _best(self, named: Matches, clear: list[list[str]], losers: list[list[str]]) -> Matches:
        hazy, by_name = list(named), _certain(named)
        options = [(series, pairing) for series in clear for pairing in self._pairings(hazy, series)]
        if not self._unmarked_near and all(pairing == by_name for _, pairing in options):
            return named
        is_settled = 2 * len(by_name) > len(hazy) and all(len(found) < 2 for found in named.values())
        named_fit = self._fit(by_name) if is_settled else Fit.UNUSABLE
        rated = [(self._fit(pairing), series, pairing) for series, pairing in options]
        if self._unmarked_near and min((fit for fit, _, _ in rated), default=named_fit) == Fit.MAP:
            # Only maps are replaced, because a model's outputs resemble dense haze more than the truth does.
            unmarked = self._unmarked_near(hazy[0])
            rated += [(self._fit(r), series, r) for series in unmarked for r in self._pairings(hazy, series)]
        best = min([named_fit, *(fit for fit, _, _ in rated)])
        if best > Fit.NAMED_AS_NO_PHOTO:
            return named
        losers += [series for fit, series, _ in rated if fit > best]
        if named_fit == best:
            return named
        winners = [pairing for fit, _, pairing in rated if fit == best]
        lost = {path for fit, series, _ in rated if fit > best for path in series}
        return {
            path: sorted({pairing[path] for pairing in winners if path in pairing} or {*named[path]} - lost)
            for path in hazy
        }

    def _pairings(self, hazy: Sequence[str], series: list[str]) -> list[Pairing]:
        """The different ways in which most of these hazy files could pair with one series."""
        whole = {path: matching.identity(stem(path), self._markers) for path in series}
        short = matching.without_shared_ending(series, self._markers)
        found: list[Pairing] = []
        for ids in [whole] if short == whole else [whole, short]:
            for pairing in map(_certain, matching.match_by_rule(hazy, ids, self._markers)):
                if 2 * len(pairing) > len(hazy) and pairing not in found:
                    found.append(pairing)
        return found

    def _reject_false_hazy(self, hazy_series: list[list[str]], matches: Matches) -> None:
        """Drop maps and figures among the hazy images, if real hazy images match the same clear files."""
        paired = [_certain({path: matches[path] for path in series}) for series in hazy_series]
        partners = Counter(clear for pairing in paired for clear in set(pairing.values()))
        rivals = [pairing for pairing in paired if any(partners[clear] > 1 for clear in pairing.values())]
        fits = [self._fit(pairing, of_hazy=True) for pairing in rivals]
        # Dense haze can look unrelated to its clear image, so that alone rejects nothing.
        real = [r for r, fit in zip(rivals, fits, strict=True) if fit in (Fit.GOOD, Fit.UNRELATED)]
        claimed = {clear for pairing in real for clear in pairing.values()}
        for pairing, fit in zip(rivals, fits, strict=True):
            if fit in (Fit.MAP, Fit.NAMED_AS_NO_PHOTO) and not claimed.isdisjoint(pairing.values()):
                self.rejected.update(pairing)
                for path in pairing:
                    del matches[path]

    def _fit(self, pairing: Pairing, of_hazy: bool = False) -> Fit:
        """Return the median fit of a few pairs, rating their clear side, or their hazy side if `of_hazy`."""
        pairs = sorted(pairing.items())
        sample = pairs[:: -(-len(pairs) // _SAMPLED_PAIRS)]
        return statistics.median_high(
            self._pair_fit(hazy, clear) if of_hazy else self._pair_fit(clear, hazy) for hazy, clear in sample
        )

    def _pair_fit(self, path: str, partner: str) -> Fit:
        own, other = self._preview(path), self._preview(partner)
        if own is None or other is None:
            return Fit.UNUSABLE
        if own.is_map and not other.is_map:
            return Fit.MAP
        is_marked = bool(_not_photo_words(path) - _not_photo_words(partner))
        if hash_distance(own.perceptual_hash, other.perceptual_hash) > UNRELATED_BITS:
            return Fit.MAP if is_marked else Fit.UNRELATED
        return Fit.NAMED_AS_NO_PHOTO if is_marked else Fit.GOOD

    def _read(self, path: str) -> Preview | None:
        try:
            return preview(self._files[path].read())
        except InputError:
            return None  # The full check reports it by name.


def find_series(paths: Iterable[str]) -> list[list[str]]:
    series: dict[tuple[Words, frozenset[str]], list[str]] = defaultdict(list)
    for folder, members in by_folder(paths).items():
        place = tuple(w for w in words(folder) if w.isalpha() and not split_word(w))
        letters = {path: set(words(re.sub(r"\d", " ", stem(path)))) for path in members}
        counts = Counter(word for found in letters.values() for word in found)
        # A word that marks a series is in more names than a word that names one scene.
        tags = NOT_PHOTO_WORDS | {word for word, count in counts.items() if count**2 >= max(len(members), 4)}
        stems = Counter(map(stem, members))
        for path in members:
            extension = {suffix(path)} if stems[stem(path)] > 1 else set()
            series[place, frozenset(letters[path] & tags | extension)].append(path)
    return list(series.values())


def _certain(matches: Matches) -> Pairing:
    return {path: found[0] for path, found in matches.items() if len(found) == 1}


def _not_photo_words(path: str) -> frozenset[str]:
    return NOT_PHOTO_WORDS.intersection(words(posixpath.splitext(path)[0]))
