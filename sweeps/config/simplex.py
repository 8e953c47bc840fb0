"""The mixtures that a `simplex` allows."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from data_shards.errors import InputError, unknown
from sweeps.config.model import Bounds

Floats = NDArray[np.float64]
MAX_RATIO_SUM = 1000
RATIO_TOLERANCE = 0.02


class MixtureRegion:
    """Shares, in the order of `sources`, that sum to one and keep within each source's bounds."""

    def __init__(self, sources: Sequence[str], bounds: Mapping[str, Bounds] | None = None) -> None:
        bounds = bounds or {}
        self.sources = list(sources)
        for name in bounds:
            if name not in sources:
                raise unknown("training source", name, sources, ("simplex", name))
        self.low = np.array([bounds.get(name, Bounds()).low for name in sources], float)
        self.high = np.array([bounds.get(name, Bounds()).high for name in sources], float)
        if len(sources) < 2:
            raise InputError("a simplex needs at least two training sources. Add one.")
        if not self.low.sum() < 1 < self.high.sum():
            raise InputError(
                "these bounds leave no choice. The lows must sum to under 1, and the highs to over 1."
            )

    @classmethod
    def spanning(cls, sources: Sequence[str], mixtures: Floats) -> "MixtureRegion":
        """The region bounded by these mixtures' shares, outside which a fit would extrapolate."""
        ends = zip(sources, mixtures.min(0).tolist(), mixtures.max(0).tolist(), strict=True)
        return cls(sources, {name: Bounds(low=low, high=min(1, high)) for name, low, high in ends})

    def allows(self, shares: Floats) -> NDArray[np.bool_]:
        allowed: NDArray[np.bool_] = np.all(
            (shares >= self.low - 1e-5) & (shares <= self.high + 1e-5), axis=-1
        )
        return allowed

    def nearest(self, weights: ArrayLike) -> Floats:
        """The allowed mixture closest to these weights."""
        shares = _shares(weights)
        if self.allows(shares):
            return np.asarray(shares)
        below, above = -1.0, 1.0
        for _ in range(50):
            shift = (below + above) / 2
            below, above = (
                (shift, above) if np.clip(shares + shift, self.low, self.high).sum() < 1 else (below, shift)
            )
        return np.asarray(np.clip(shares + above, self.low, self.high))

    def spread(self, weights: ArrayLike) -> Floats:
        """Rescale a point of the whole simplex into the smaller simplex that the lower bounds leave."""
        return self.nearest(self.low + (1 - self.low.sum()) * _shares(weights))

    def whole_ratio(self, shares: Floats, tolerance: float = RATIO_TOLERANCE) -> str:
        return whole_ratio(shares, tolerance, self)


def whole_ratio(shares: Floats, tolerance: float, region: MixtureRegion | None = None) -> str:
    """The allowed ratio of smallest whole numbers that is this close to every share."""
    candidates = np.round(np.outer(np.arange(1, MAX_RATIO_SUM + 1), shares))
    reached = candidates / candidates.sum(1, keepdims=True).clip(1)
    fits = (np.abs(reached - shares).max(1) <= tolerance) & candidates.any(1)
    if region is not None:
        fits &= region.allows(reached)
    if not fits.any():
        return ":".join(f"{share:.6f}" for share in shares)
    return ":".join(f"{part:.0f}" for part in abs(candidates[fits.argmax()]))


def ratio_shares(ratio: str) -> Floats:
    parts = np.array(ratio.split(":"), float)
    return np.asarray(parts / parts.sum())


def _shares(weights: ArrayLike) -> Floats:
    values: Floats = np.asarray(weights, float)
    return values / float(values.sum())
