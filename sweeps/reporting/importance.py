"""Whether a setting's effect on the score stands out from the noise, and how large a share of it is."""

from collections.abc import Mapping

import numpy as np

from sweeps.analysis.certainty import RISK
from sweeps.config.simplex import Floats

Values = list[float] | list[str]
"""A setting's value in each trial: positions on an axis, or the names of choices."""
MIN_FREEDOM = 3
"""The fewest trials that must be left over, after the fit, to measure the noise."""
MAX_DEGREE = 5
MIN_TRIALS_FOR_IMPORTANCES = 20
MAX_TRIALS_FOR_IMPORTANCES = 300


def clear_effects(settings: Mapping[str, Values], scores: Floats) -> set[str]:
    """The settings that explain more of the scores than chance would, given all the other settings.

    This is an F-test in an additive model, with the risk shared between the settings.
    """
    from scipy.special import fdtrc  # Slow to import.

    # A curve that is too stiff leaves a misfit, for which another setting may get the credit.
    degree = int(np.clip(len(scores) / (2.5 * len(settings)), 2, MAX_DEGREE))
    terms = {path: _terms(values, degree) for path, values in settings.items()}

    def fit(without: str | None) -> tuple[float, int]:
        design = np.column_stack([np.ones(len(scores)), *(terms[path] for path in terms if path != without)])
        weights, _, used, _ = np.linalg.lstsq(design, scores)
        return float(np.square(scores - design @ weights).sum()), len(scores) - int(used)

    (left, freedom), clear = fit(None), set()
    for path in settings if freedom >= MIN_FREEDOM else ():
        left_without, freedom_without = fit(path)
        # A setting that only ever changed together with others adds no degree of freedom.
        if added := freedom_without - freedom:
            ratio = (left_without - left) / added / (left / freedom + 1e-15 * np.square(scores).mean())
            if fdtrc(added, freedom, ratio) < RISK / len(settings):
                clear.add(path)
    return clear


def importances(settings: Mapping[str, Values], scores: Floats) -> dict[str, float]:
    """Each setting's share of the variation in score, by Optuna's fANOVA. Empty with too few trials."""
    if len(settings) < 2 or len(scores) < MIN_TRIALS_FOR_IMPORTANCES:
        return {}
    import optuna  # Slow to import.
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {
        path: CategoricalDistribution(sorted(set(values)))
        if isinstance(values[0], str)
        else FloatDistribution(float(min(values)), float(max(values)))
        for path, values in settings.items()
    }
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study()
    for index in np.random.default_rng(0).permutation(len(scores))[:MAX_TRIALS_FOR_IMPORTANCES]:
        params = {path: values[index] for path, values in settings.items()}
        study.add_trial(optuna.create_trial(value=scores[index], params=params, distributions=distributions))
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _terms(values: Values, degree: int) -> Floats:
    """One column per choice, or a polynomial along an axis."""
    column = np.array(values)
    if isinstance(values[0], str):
        return np.asarray(column[:, None] == np.unique(column), float)
    return np.asarray(((column - column.mean()) / column.std())[:, None] ** np.arange(1, degree + 1))
