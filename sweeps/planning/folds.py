"""Cross-validation: which scenes each fold validates on, and which pairs it must not train on.

A fold is the fixed split with some pairs swapped between training and validation, so it needs no shards
of its own. Folds are dealt by photo group, which holds every pair of any source that shows one scene.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from data_shards.storage.manifest import Pair
from data_shards.storage.overlap import photo_groups
from sweeps.planning.sources import OpenSource

ENOUGH_SCENES = 20
"""A source with this many validation scenes keeps its fixed split."""
FOLD_SCENES = 10

Sources = dict[str, OpenSource]
Swaps = Mapping[str, Collection[str]]
"""By source, the keys of the pairs that change sides between training and validation."""


def needs_folds(source: OpenSource) -> bool:
    """Whether it has few validation scenes, which neither the dataset nor the user chose."""
    scenes = {pair.scene for pair in source.scored_pairs}
    return source.role == "train" and len(scenes) < ENOUGH_SCENES and source.manifest.has_default_val


class FoldMaker:
    """Makes folds from the `fixed` split. No fold trains on the `reserved` keys of a source."""

    def __init__(self, fixed: Sources, reserved: Swaps) -> None:
        self._fixed = fixed
        self._groups = photo_groups({name: source.manifest.pairs for name, source in fixed.items()})
        self._reserved = {
            self._groups[name][pair.key]
            for name, source in fixed.items()
            for pair in source.manifest.pairs
            if source.role != "train" or pair.split == "test" or pair.key in reserved.get(name, ())
        }

    def apply(self, swaps: Swaps) -> Sources:
        """The sources after these swaps, with every training pair masked whose photo is held out."""
        if not any(swaps.values()):
            return self._fixed
        sources = {
            name: replace(source, swapped=set(swaps.get(name, ())), masked=set())
            for name, source in self._fixed.items()
        }
        held = self._reserved.union(*(self._of(name, each.scored_pairs) for name, each in sources.items()))
        for name, source in sources.items():
            source.masked = {
                pair.key for pair in source.training_pairs if self._groups[name][pair.key] in held
            }
        return sources

    def deal(
        self, names: Collection[str], count: int | None, widen_first: bool, can_score: Callable[[Pair], bool]
    ) -> list[Sources]:
        """Cross-validate the sources in `names`, and return fold 0 and the others.

        Args:
            names: The sources whose validation scenes change. The others keep theirs.
            count: The number of folds. By default, as many as the largest source has fresh scenes for.
            widen_first: Whether fold 0 is as large as the other folds, and not only the fixed split.
            can_score: Whether a pair may become a validation pair.
        """
        validated = {name: self._of(name, source.scored_pairs) for name, source in self._fixed.items()}
        frozen = self._reserved.union(*(groups for name, groups in validated.items() if name not in names))
        pools = {name: self._of(name, filter(can_score, self._fixed[name].manifest.pairs)) for name in names}
        pools = {name: pool - frozen for name, pool in pools.items()}
        sizes = {name: _fold_size(len(pool), len(validated[name]), count) for name, pool in pools.items()}
        # A source needs scenes for two folds. One that has none to spare keeps its fixed split.
        if lacking := [name for name in names if len(pools[name]) < 2 * sizes[name]]:
            return self.deal([name for name in names if name not in lacking], count, widen_first, can_score)
        if not names:
            return [self._fixed]
        first = set[str]().union(*(validated[name] for name in names))
        uses = Counter(_filled(first, pools, sizes, Counter()) if widen_first else first)
        folds = [self._holding(set(uses), names, can_score) if widen_first else self._fixed]
        fresh = max(len(pools[name] - set(uses)) // sizes[name] for name in names)
        for _ in range(count - 1 if count else fresh):
            held = _filled(set(), pools, sizes, uses)
            uses.update(held)
            folds.append(self._holding(held, names, can_score))
        # Sources that overlap heavily can leave one of them nothing to train on.
        usable = [fold for fold in folds[1:] if self._can_train(fold)]
        return [folds[0] if usable and self._can_train(folds[0]) else self._fixed, *usable]

    def _holding(self, held: set[str], names: Collection[str], can_score: Callable[[Pair], bool]) -> Sources:
        """The fold that validates these groups in the named sources."""

        def is_swapped(name: str, pair: Pair) -> bool:
            group = self._groups[name][pair.key]
            if pair.split == "val":
                return group not in held and pair.key not in self._fixed[name].unscored
            return pair.split == "train" and group in held and group not in self._reserved and can_score(pair)

        return self.apply(
            {name: [p.key for p in self._fixed[name].manifest.pairs if is_swapped(name, p)] for name in names}
        )

    def _can_train(self, fold: Sources) -> bool:
        return all(fold[name].training_pairs for name, each in self._fixed.items() if each.training_pairs)

    def _of(self, name: str, pairs: Iterable[Pair]) -> set[str]:
        return {self._groups[name][pair.key] for pair in pairs}


def _fold_size(pool: int, fixed: int, count: int | None) -> int:
    return max(fixed, pool // count if count else min(FOLD_SCENES, pool // 4))


def _filled(
    held: set[str], pools: Mapping[str, set[str]], sizes: Mapping[str, int], uses: Counter[str]
) -> set[str]:
    """Add groups to `held` until every source has its size, taking the least used groups first."""
    held = set(held)
    # Small sources choose first, since the photos that they share count for the larger ones too.
    for name in sorted(pools, key=lambda name: (len(pools[name]), name)):
        while len(held & pools[name]) < sizes[name]:
            full = [pools[other] for other in pools if len(held & pools[other]) >= sizes[other]]
            ranked = (
                (uses[group], any(group in pool for pool in full), _shuffled(group), group)
                for group in pools[name] - held
            )
            held.add(min(ranked)[-1])
    return held


def _shuffled(group: str) -> bytes:
    """A group is named by its smallest hash, which would sort large groups first."""
    return hashlib.sha256(group.encode()).digest()
