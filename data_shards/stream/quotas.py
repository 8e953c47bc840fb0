"""Assigns each sample to a source deterministically, so that each source supplies its share to within one.

R. Tijdeman, "The chairman assignment problem", Discrete Mathematics 32 (1980), shows that m sources can
all stay within 1 - 1/(2m - 2) of the running sums of their weights. That bound gives each source's next
sample a window of positions. Serving the open window that closes first meets all of them.
"""

import heapq
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

BLOCK = 8192
NEVER = 1 << 44
"""A position that no training reaches."""
ROUNDING = 1e-4
"""Widens every window by far more than the rounding error of the running sums."""


class Quotas:
    """`schedule` maps steps of `batch` samples to one weight per source, with a positive sum.

    Shares are linear between those steps, and constant before the first and after the last.
    """

    def __init__(self, schedule: Mapping[int, Sequence[float]], batch: int) -> None:
        knots = {0: schedule[min(schedule)], **dict(sorted(schedule.items()))}
        weights = np.array(list(knots.values()), np.float64)
        self._batch = batch
        self._steps = np.array(list(knots))
        self._shares = weights / weights.sum(axis=1, keepdims=True)
        spans, changes = np.diff(self._steps)[:, None], np.diff(self._shares, axis=0)
        zeros = np.zeros_like(weights[:1])
        self._slopes = np.vstack([changes / spans, zeros])
        span_totals = spans * self._shares[:-1] + changes * (spans - 1) / 2
        self._totals = np.vstack([zeros, span_totals]).cumsum(axis=0)
        self._sources = weights.shape[1]
        self._margin = 1 / max(2, 2 * int(weights.any(axis=0).sum()) - 2) - ROUNDING
        # Each source's count at the start of every block so far, from which a block can be replayed.
        self._counts = [np.zeros(self._sources, np.int64)]
        self._latest: tuple[int, list[tuple[int, int]]] = (-1, [])

    def __getitem__(self, position: int) -> tuple[int, int]:
        """The source of the sample at this position, and how many samples that source gave before it."""
        block, offset = divmod(position, BLOCK)
        latest = self._latest
        if latest[0] != block:
            while len(self._counts) <= block:
                self._assign(len(self._counts) - 1)
            sources = self._assign(block)
            counts = self._counts[block] + (sources[:, None] == np.arange(self._sources)).cumsum(axis=0)
            numbers = counts[np.arange(BLOCK), sources] - 1
            latest = self._latest = block, list(zip(sources.tolist(), numbers.tolist(), strict=True))
        return latest[1][offset]

    def _assign(self, block: int) -> NDArray[np.int64]:
        opens, priorities = self._windows(block)
        waiting: list[int] = []
        served = []
        upcoming = 0
        for position in range(BLOCK):
            while opens[upcoming] <= position:
                heapq.heappush(waiting, priorities[upcoming])
                upcoming += 1
            served.append(heapq.heappop(waiting))
        sources: NDArray[np.int64] = np.array(served) % self._sources
        if len(self._counts) == block + 1:
            self._counts.append(self._counts[block] + np.bincount(sources, minlength=self._sources))
        return sources

    def _windows(self, block: int) -> tuple[list[int], list[int]]:
        """The block's windows in opening order: where each opens, and its end and source as one number."""
        start = block * BLOCK
        owed = self._owed(np.arange(start, start + BLOCK)).T
        # At most one window per source is still open at the end of the block.
        late_ends = self._first_reaching(np.floor(owed[:, -1]) + 1 - self._margin) - start
        opens, priorities = [], []
        for source, sums in enumerate(owed):
            numbers = np.arange(self._counts[block][source], int(sums[-1]) + 1)
            ends = np.searchsorted(sums, numbers + 1 - self._margin)
            opens.append(np.searchsorted(sums, numbers + self._margin))
            priorities.append(np.where(ends < BLOCK, ends, late_ends[source]) * self._sources + source)
        all_opens = np.concatenate(opens)
        order = np.argsort(all_opens, kind="stable")
        return [*all_opens[order].tolist(), BLOCK], np.concatenate(priorities)[order].tolist()

    def _owed(self, positions: NDArray[np.int64]) -> NDArray[np.float64]:
        """Each source's running sum of shares, up to and including each position."""
        steps, within = np.divmod(positions, self._batch)
        knot = np.searchsorted(self._steps, steps, side="right") - 1
        since = (steps - self._steps[knot])[:, None]
        shares, slopes = self._shares[knot], self._slopes[knot]
        before = self._totals[knot] + since * (shares + slopes * (since - 1) / 2)
        return np.asarray(self._batch * before + (within[:, None] + 1) * (shares + slopes * since))

    def _first_reaching(self, levels: NDArray[np.float64]) -> NDArray[np.int64]:
        """For each source, the first position where its running sum reaches its level, by bisection."""
        positions = np.zeros(self._sources, np.int64)
        stride = NEVER
        while stride := stride // 2:
            positions += stride * (self._owed(positions + stride - 1).diagonal() < levels)
        return positions
