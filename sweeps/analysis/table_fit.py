"""Recommends a mixture from a table of results. The fit's cross-validated error stands in for the noise."""

import warnings
from collections.abc import Callable

import numpy as np

from data_shards.errors import InputError
from sweeps.analysis.recommendation import (
    BASELINE_NAMES,
    NEAREST_TO_EQUAL,
    Margin,
    Recommendation,
    share_ranges,
)
from sweeps.analysis.response import Response, best_mixture, shares_as_good
from sweeps.analysis.results_table import ResultsTable
from sweeps.config.simplex import Floats, MixtureRegion, ratio_shares

ROWS_PER_SOURCE_FOR_PROCESS = 10
ROWS_THAT_TUNE = 512
MAX_FITTED_ROWS = 3000
FOLDS = 20
MAX_NAMED = 6

Predict = Callable[[Floats], Floats]


def recommend_table(table: ResultsTable, minimize: bool, others: Floats | None = None) -> Recommendation:
    """Recommend a mixture from `table`, and predict the scores of the mixtures in `others`."""
    count, better = len(table.sources), -1 if minimize else 1
    used = int(table.mixtures.any(0).sum())
    if (distinct := len(np.unique(table.mixtures.round(6), axis=0))) < used + 2:
        needed = f"the table scores {distinct} different mixture(s), and {(used or count) + 2} are needed"
        raise InputError(" ".join([f"too few rows: {needed}.", *table.notes, "Add results."]))
    is_flat = np.ptp(table.scores) <= 1e-12 * np.abs(table.scores).max()
    fit = _tuned_process if distinct >= ROWS_PER_SOURCE_FOR_PROCESS * used else _fixed_process
    predict, error = (_constant if is_flat else fit)(table.mixtures, table.scores)
    region = MixtureRegion.spanning(table.sources, table.mixtures)

    def value(shares: Floats) -> Floats:
        return better * predict(shares)

    middle, covers_equal = region.nearest(np.ones(count)), bool(region.allows(np.full(count, 1 / count)))
    ratio = region.whole_ratio(middle if is_flat else best_mixture(value, region), 0.06 / max(3, count))
    best, middle_ratio = ratio_shares(ratio), ":".join("1" * count)
    key, baseline = "equal", BASELINE_NAMES["equal"][0]
    notes = [*table.notes, *["Every row has the same score, so no mixture is better."] * bool(is_flat)]
    if not covers_equal:
        middle_ratio = region.whole_ratio(middle, 0.06 / max(3, count))
        key, baseline = NEAREST_TO_EQUAL, f"the {BASELINE_NAMES[NEAREST_TO_EQUAL][0]}"
        baseline = f"{middle_ratio}, {baseline}" if count <= MAX_NAMED else baseline
        notes.append(
            f"Equal weights ({':'.join('1' * count)}) lie outside the shares that the table covers, so "
            "nothing is predicted for them."
        )
    baselines = {key: middle_ratio}
    if len(singles := np.unique(table.mixtures[table.mixtures.max(1) == 1], axis=0)):
        baselines["best single"] = region.whole_ratio(singles[value(singles).argmax()], 0)
    margins = {
        name: Margin(ratio=each, margin=float(value(best[None])[0] - value(ratio_shares(each)[None])[0]))
        for name, each in baselines.items()
    }
    explained = 1 - error**2 / max(table.scores.var(), 1e-300)
    decided = bool(distinct > 2 * used + 1 and explained > 0.5 and margins[key].margin > 3 * error)
    named = f"{':'.join(table.sources)} at {ratio}" if count <= MAX_NAMED else "the mixture below"
    lead = f"a predicted {margins[key].margin:.2g} better than {baseline}"
    noise = f"the fit's cross-validated error is {error:.2g}"
    return Recommendation(
        mixture=dict(zip(table.sources, best.tolist(), strict=True)),
        ratio=ratio,
        decided=decided,
        sentence=f"Train on {named}: it is {lead}, and {noise}."
        if decided
        else f"Undecided: the fit favours {named}, {lead}, but {noise}.",
        objective=f"mean of the score columns, {'lower' if minimize else 'higher'} is better",
        score=float(predict(best[None])[0]),
        margins={"equal": None, **margins},
        range=share_ranges(
            table.sources, table.mixtures if is_flat else shares_as_good(value, region, best, 2 * error)
        ),
        to_decide=""
        if decided
        else f"Train this mixture and {middle_ratio} on several seeds, and add the results to the table.",
        notes=[
            *notes,
            f"Fitted to {len(table.scores):,} rows. These figures are predictions: confirm them by training.",
        ],
        predicted=None if others is None else predict(others).tolist() if len(others) else [],
    )


def _constant(mixtures: Floats, scores: Floats) -> tuple[Predict, float]:
    """Predict a constant, since a Gaussian process would fit only the rounding errors of equal scores."""
    return lambda shares: np.full(len(shares), scores[0]), 0.0


def _fixed_process(mixtures: Floats, scores: Floats) -> tuple[Predict, float]:
    """Return the fit and its cross-validated root mean squared error."""
    folds = np.unique(mixtures.round(6), axis=0, return_inverse=True)[1].ravel() % FOLDS
    misses = [
        Response(mixtures[folds != fold], scores[folds != fold, None]).predict(mixtures[folds == fold])[:, 0]
        - scores[folds == fold]
        for fold in np.unique(folds)
    ]
    response = Response(mixtures, scores[:, None])
    return lambda shares: response.predict(shares)[:, 0], float(np.sqrt(np.mean(np.concatenate(misses) ** 2)))


def _tuned_process(mixtures: Floats, scores: Floats) -> tuple[Predict, float]:
    """A Matérn process on log(w + 0.01), which also finds how sources interact once there are many rows."""
    from scipy.linalg import cho_solve
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Matern, WhiteKernel

    rows = np.random.default_rng(0).permutation(len(scores))[:MAX_FITTED_ROWS]
    inputs, scores = np.log(mixtures[rows] + 0.01), scores[rows]
    kernel = 1.0 * Matern(10.0, nu=2.5) + WhiteKernel(0.05, (1e-6, 10))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        tuned = GaussianProcessRegressor(kernel, normalize_y=True).fit(
            inputs[:ROWS_THAT_TUNE], scores[:ROWS_THAT_TUNE]
        )
    process = GaussianProcessRegressor(tuned.kernel_, normalize_y=True, optimizer=None).fit(inputs, scores)
    # Leave-one-out residuals in closed form (Rasmussen and Williams, 2006, equation 5.12).
    misses = scores.std() * process.alpha_ / np.diag(cho_solve((process.L_, True), np.eye(len(scores))))
    return lambda shares: process.predict(np.log(shares.clip(0) + 0.01)), float(np.sqrt(np.mean(misses**2)))
