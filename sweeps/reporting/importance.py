"""Whether a setting's effect on the score stands out from the noise, and how large a share of it is."""

from collections.abc import Mapping

import numpy as np

from sweeps.analysis.certainty import RISK
from sweeps.config.simplex import Floats

Values = list[float] | list[str]
"""A setting's value in each trial: positions on an axis, or the names of choices."""
MIN_FREEDOM = 3
"""The fewest trials that must be left over, after the fit, to measure the noise."""
MIN_TRIALS_FOR_IMPORTANCES = 20
MAX_TRIALS_FOR_IMPORTANCES = 300


def clear_effects(settings: Mapping[str, Values], scores: Floats) -> set[str]:
    """The settings that explain more of the scores than chance would, given all the other settings."""
    chances, risk = _p_values(settings, scores), RISK / len(settings)
    # What a parabola misses of the strongest setting can pass for another's effect, but seldom in ranks too.
    in_ranks = _p_values(settings, np.searchsorted(np.sort(scores), scores).astype(float))
    strongest = min(chances, key=chances.__getitem__)
    return {
        path for path in settings if chances[path] < risk and (path == strongest or in_ranks[path] < risk)
    }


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


def _p_values(settings: Mapping[str, Values], scores: Floats) -> dict[str, float]:
    """An F-test of each setting in an additive model. It gives 1 where the trials allow no test."""
    from scipy.special import fdtrc  # Slow to import.

    terms = {path: _terms(values) for path, values in settings.items()}

    def fit(without: str | None) -> tuple[float, int]:
        design = np.column_stack([np.ones(len(scores)), *(terms[path] for path in terms if path != without)])
        weights, _, used, _ = np.linalg.lstsq(design, scores)
        return float(np.square(scores - design @ weights).sum()), len(scores) - int(used)

    (left, freedom), found = fit(None), dict.fromkeys(settings, 1.0)
    for path in settings if freedom >= MIN_FREEDOM and np.ptp(scores) else ():
        left_without, freedom_without = fit(path)
        # A setting that only ever changed together with others adds no degree of freedom.
        if added := freedom_without - freedom:
            noise = max(left / freedom, 1e-12 * scores.var())
            found[path] = float(fdtrc(added, freedom, max(0, left_without - left) / added / noise))
    return found


def _terms(values: Values) -> Floats:
    """One column per choice, or a parabola along an axis."""
    column = np.array(values)
    if isinstance(values[0], str):
        return np.asarray(column[:, None] == np.unique(column), float)
    return np.asarray(((column - column.mean()) / column.std())[:, None] ** [1, 2])
