"""One source's endless sequence of augmented crops."""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_shards.augment import OPERATIONS
from data_shards.augment.operation import Floats, Geometric, Photometric
from data_shards.augment.policies import PolicySpec, resolve_policy
from data_shards.images.decoding import Image
from data_shards.storage.pairs import PairReader
from data_shards.stream.window import Matrix, exact_window, is_sideways, orient, resample

BLOCK = 512
"""Crops planned at once, since a call into NumPy costs as much as hundreds of its random numbers."""


class CropPlan(NamedTuple):
    pair: int
    down: float
    across: float
    matrix: Matrix
    changes: list[tuple[Photometric, list[float]]]


class CropSequence:
    """Crop n depends only on the seed, the source's name and n. Each epoch shuffles the pairs anew."""

    def __init__(self, name: str, reader: PairReader, policy: PolicySpec, seed: int) -> None:
        self._reader = reader
        self._identity = (int(seed), str(name))
        self._operations = {
            operation: OPERATIONS.build(operation, options)
            for operation, options in resolve_policy(policy).items()
        }
        self._plans: dict[int, list[CropPlan]] = {}
        self._passes: tuple[range, NDArray[np.int64]] = (range(0), np.empty(0, np.int64))

    def plan(self, number: int) -> CropPlan:
        block, offset = divmod(number, BLOCK)
        plans = self._plans.get(block)
        if plans is None:
            plans = self._plan_block(block * BLOCK)
            self._plans = {block: plans}
        return plans[offset]

    def whole_size(self, plan: CropPlan) -> tuple[int, int]:
        """The height and width of the planned pair, when all of it is taken."""
        height, width = self._reader.size(plan.pair)
        return (width, height) if is_sideways(plan.matrix) else (height, width)

    def render(self, plan: CropPlan, hazy: Image, clear: Image) -> None:
        """Write the planned crop into these two arrays, at their size."""
        placement = plan.matrix, plan.down, plan.across
        if window := exact_window(self._reader.size(plan.pair), *placement, hazy.shape[:2]):
            for image, out in zip(self._reader[plan.pair], (hazy, clear), strict=True):
                orient(image[window], plan.matrix, out)
        else:
            for image, out in zip(self._reader[plan.pair], (hazy, clear), strict=True):
                resample(image, *placement, out)

        def other(pair: float, down: float, across: float) -> tuple[Image, Image]:
            images = np.empty_like(hazy), np.empty_like(clear)
            self.render(CropPlan(int(pair * len(self._reader)), down, across, plan.matrix, []), *images)
            return images

        for operation, uniforms in plan.changes:
            operation.apply(hazy, clear, uniforms, other)

    def _plan_block(self, start: int) -> list[CropPlan]:
        matrices = np.tile(np.eye(2), (BLOCK, 1, 1))
        changes: list[list[tuple[Photometric, list[float]]]] = [[] for _ in range(BLOCK)]
        for name, operation in self._operations.items():
            uniforms = self._uniforms(f"operation {name}", start, BLOCK, 1 + operation.draws)
            chosen = np.flatnonzero(uniforms[:, 0] < operation.p)
            if isinstance(operation, Geometric):
                matrices[chosen] @= operation.matrices(uniforms[chosen, 1:])
            elif isinstance(operation, Photometric):
                for offset in chosen:
                    changes[offset].append((operation, uniforms[offset, 1:].tolist()))
        down, across = self._uniforms("position", start, BLOCK, 2).T.tolist()
        flat = matrices.reshape(-1, 4).tolist()
        return list(map(CropPlan, self._order(start), down, across, flat, changes))

    def _order(self, start: int) -> list[int]:
        count = len(self._reader)
        passes = range(start // count, (start + BLOCK - 1) // count + 1)
        known, order = self._passes
        if known != passes:
            order = self._uniforms("order", passes.start, len(passes), count).argsort(kind="stable").ravel()
            self._passes = passes, order
        return list(order[start % count :][:BLOCK].tolist())

    def _uniforms(self, purpose: str, start: int, rows: int, columns: int) -> Floats:
        """Return rows of an endless table of random numbers. Each `purpose` has an independent table."""
        digest = hashlib.sha256(repr((*self._identity, purpose)).encode()).digest()
        bits = np.random.PCG64(int.from_bytes(digest))
        bits.advance(start * columns)
        return np.random.Generator(bits).random((rows, columns))
