"""Recommending a mixture from a table of results, whose noise the fit has to estimate for itself."""

import numpy as np

from data_shards.errors import InputError
from sweeps.analysis.mixture_estimate import DRAWS, assess, candidates
from sweeps.analysis.optimum import best_mixture
from sweeps.analysis.recommendation import NEAREST_TO_EQUAL, Margin, Recommendation
from sweeps.analysis.response import Response
from sweeps.analysis.results_table import ResultsTable
from sweeps.config.simplex import Floats, MixtureRegion, ratio_shares

MAX_FITTED_ROWS = 1500
MAX_NAMED = 6
DEFAULT_TOLERANCE = 0.1
"""As a share of the range of the scores, since a table does not say what its metric is."""


def recommend_table(
    table: ResultsTable, minimize: bool, others: Floats | None = None, tolerance: float | None = None
) -> Recommendation:
    """Recommend a mixture from `table`, and predict the scores of the mixtures in `others`."""
    count, better = len(table.sources), -1 if minimize else 1
    used = int(table.mixtures.any(0).sum())
    if (distinct := len(np.unique(table.mixtures.round(6), axis=0))) < used + 2:
        needed = f"the table scores {distinct} different mixture(s), and {(used or count) + 2} are needed"
        raise InputError(" ".join([f"too few rows: {needed}.", *table.notes, "Add results."]))
    is_flat = np.ptp(table.scores) <= 1e-12 * np.abs(table.scores).max()
    rows = np.random.default_rng(0).permutation(len(table.scores))[: used + 2 if is_flat else MAX_FITTED_ROWS]
    centre = table.scores[0]
    # A fit to equal scores would find only their rounding errors.
    response = Response(table.mixtures[rows], better * (table.scores[rows] - centre) * (not is_flat))
    region, rounding = MixtureRegion.spanning(table.sources, table.mixtures), 0.06 / max(3, count)
    middle = region.nearest(np.ones(count))
    ratio = region.whole_ratio(middle if is_flat else best_mixture(response.predict, region), rounding)
    notes = [*table.notes, *["Every row has the same score, so no mixture is better."] * bool(is_flat)]
    baselines = {"equal": ":".join("1" * count)}
    if not region.allows(np.full(count, 1 / count)):
        notes.append(
            f"Equal weights ({baselines['equal']}) lie outside the shares that the table covers, so "
            "nothing is predicted for them."
        )
        baselines = {NEAREST_TO_EQUAL: region.whole_ratio(middle, rounding)}
    if len(singles := np.unique(table.mixtures[table.mixtures.max(1) == 1], axis=0)):
        baselines["best single"] = region.whole_ratio(singles[response.predict(singles).argmax()], 0)
    best = ratio_shares(ratio)
    points = np.vstack([best, *map(ratio_shares, baselines.values()), candidates(region, best)])
    draws = response.sample(points, DRAWS, np.random.default_rng(0)) * (not is_flat)
    at_risk, gains = assess(draws, len(baselines))
    tolerance = tolerance or DEFAULT_TOLERANCE * float(np.ptp(table.scores))
    # With fewer rows than this, the fit can pass through all of them, and their noise is a guess.
    decided = distinct > 2 * used + 1 and at_risk <= tolerance
    baseline, fitted = next(iter(baselines.values())), len(table.scores if is_flat else rows)
    advice = f"Train this mixture and {baseline} on several seeds, and add the results to the table."
    answer = Recommendation(
        mixture=dict(zip(table.sources, best.tolist(), strict=True)),
        ratio=ratio,
        decided=decided,
        at_risk=at_risk,
        tolerance=tolerance,
        objective=f"mean of the score columns, {'lower' if minimize else 'higher'} is better",
        score=float(centre + better * response.predict(best[None])[0]),
        margins={"equal": None},
        to_decide="" if decided else advice,
        notes=[
            *notes,
            f"Fitted to {fitted:,} rows, with a cross-validated error of "
            f"{response.cross_validated_error:.2g}. These figures are predictions: confirm them by training.",
        ],
    )
    for (name, each), gain in zip(baselines.items(), gains, strict=True):
        answer.margins[name] = Margin(ratio=each, margin=gain.value, low=gain.low, high=gain.high)
    answer.find_as_good(response.predict, region)
    answer.sentence = answer.describe(
        f"{':'.join(table.sources)} at {ratio}" if count <= MAX_NAMED else "the mixture below", ""
    )
    if others is not None:
        answer.predicted = (centre + better * response.predict(others)).tolist() if len(others) else []
    return answer
