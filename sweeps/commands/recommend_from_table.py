from pathlib import Path

from data_shards.errors import InputError
from sweeps.analysis.recommendation import Recommendation
from sweeps.analysis.results_table import read_results
from sweeps.analysis.table_fit import recommend_table
from sweeps.common.paths import PathLike


def recommend_from_table(
    table: PathLike,
    weights: str,
    scores: str,
    minimize: bool = False,
    predict: PathLike | None = None,
    tolerance: float | None = None,
) -> Recommendation:
    """Recommend a mixture from the CSV file `table`. `weights` and `scores` are column patterns like `w_*`.

    `minimize` says that lower scores are better. `predict` is a CSV of mixtures whose scores to predict.
    The answer is decided if its `at_risk` is within `tolerance`, by default a tenth of the scores' range.
    """
    results = read_results(Path(table), weights, scores)
    if predict is None:
        return recommend_table(results, minimize, None, tolerance)
    others = read_results(Path(predict), weights)
    fitted, found = ([name.casefold() for name in each.sources] for each in (results, others))
    if different := set(fitted) ^ set(found):
        raise InputError(
            f"{table} and {predict} must have the same weight columns, but only one has {min(different)}."
        )
    return recommend_table(
        results, minimize, others.mixtures[:, [found.index(name) for name in fitted]], tolerance
    )
