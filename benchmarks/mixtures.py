"""Regret of the mixture search beside the alternatives, judged on seeds that a search never saw.

python -m benchmarks.mixtures --data FOLDER --network antn --sources 3

Every method sees one seed's runs and picks from one pool of 28 mixtures, all trained in full. Its pick is
judged on the other seeds, for 100 random weightings of the sources. Regret is the PSNR lost against the
pool's best on those seeds. Costs are in full training runs.
"""

import argparse
from pathlib import Path

import numpy as np
import optuna
from scipy import stats

from benchmarks.mixture_tables import NETWORKS, SEEDS, Table, train_table
from sweeps.analysis.response import Response
from sweeps.config.configuration import BRANCH_SHARE
from sweeps.config.model import SearchSection
from sweeps.search.finalists import MAX_FINALISTS
from sweeps.search.mixture import BASELINES

OBJECTIVES = 100
RUNG_COSTS = (0.25, 0.25, 0.5)
RANDOM_REPEATS = 20


def nearest(table: Table, shares: np.ndarray) -> int:
    return int(np.square(table.pool - shares).sum(1).argmin())


def by_branches(table: Table, seed: int, weights: np.ndarray) -> list[int]:
    return [int((Response(table.design, table.branches[seed]).predict(table.pool) @ weights).argmax())]


def by_chance(runs: int):
    def pick(table: Table, seed: int, weights: np.ndarray) -> list[int]:
        random, values = np.random.default_rng(weights.view(np.uint32)), table.scores[seed, :, -1] @ weights
        tried = [random.choice(len(values), runs, replace=False) for _ in range(RANDOM_REPEATS)]
        return [int(each[values[each].argmax()]) for each in tried]

    return pick


def by_tpe_with_halving(budget: float):
    """Optuna's own sampler and pruner. A mixture that it has tried before costs it nothing."""

    def pick(table: Table, seed: int, weights: np.ndarray) -> list[int]:
        values, paid, finished = table.scores[seed] @ weights, {}, {}
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=int(weights.view(np.uint32)[0])),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
        )
        while sum(paid.values()) < budget and len(study.trials) < 3 * budget:
            trial = study.ask()
            draws = -np.log(
                [trial.suggest_float(str(source), 1e-6, 1 - 1e-6) for source in range(len(weights))]
            )
            index = nearest(table, draws / draws.sum())
            for rung, cost in enumerate(RUNG_COSTS):
                paid[index, rung] = cost
                trial.report(values[index, rung], 2**rung)
                if rung < len(RUNG_COSTS) - 1 and trial.should_prune():
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
            else:
                finished[index] = values[index, -1]
                study.tell(trial, finished[index])
        return [max(finished, key=finished.get)]

    return pick


def regrets(table: Table, pick) -> np.ndarray:
    """The mean regret for each seed that did the choosing."""
    objectives = np.random.default_rng(0).dirichlet(np.ones(table.pool.shape[1]), OBJECTIVES)
    means = []
    for seed in range(SEEDS):
        truth = np.delete(table.scores[:, :, -1], seed, axis=0).mean(0) @ objectives.T
        means.append(
            np.mean(
                [
                    each.max() - each[pick(table, seed, w)].mean()
                    for each, w in zip(truth.T, objectives, strict=True)
                ]
            )
        )
    return np.array(means)


def with_interval(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds SOTS, NH-HAZE and Dense_Haze_NTIRE19")
    parser.add_argument("--out", type=Path, default=Path("runs/mixture-benchmark"))
    parser.add_argument("--network", choices=NETWORKS, default="antn")
    parser.add_argument("--sources", type=int, choices=(3, 6), default=3)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--schedule", default="final_quarter")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    table = train_table(
        arguments.data.resolve(),
        arguments.out,
        arguments.network,
        arguments.sources,
        arguments.steps,
        arguments.schedule,
    )
    cost, confirming = (
        BRANCH_SHARE + len(table.design) * (1 - BRANCH_SHARE),
        MAX_FINALISTS * SearchSection().confirm,
    )
    methods = [
        ("Branches and fit", cost, 1 + len(BASELINES) + confirming, by_branches),
        ("The whole pool", len(table.pool), confirming, by_chance(len(table.pool))),
        ("TPE with successive halving", 5 * cost, confirming, by_tpe_with_halving(5 * cost)),
        *(
            (f"Random, {runs} runs", runs, confirming, by_chance(runs))
            for runs in (round(cost + 0.1), round(5 * cost))
        ),
        ("The objective's own weights", 0, 1, lambda table, _, weights: [nearest(table, weights)]),
        (
            "Equal weights",
            0,
            1,
            lambda table, _, weights: [nearest(table, np.full_like(weights, 1 / len(weights)))],
        ),
    ]
    ours = regrets(table, by_branches)
    print(
        "| Method | Search cost | With confirming runs | Regret, dB | Less that of branches |\n"
        + "| --- " * 5
        + "|"
    )
    for name, spent, after, pick in methods:
        found = regrets(table, pick)
        cells = [name, f"{spent:g}", f"{spent + after:g}", with_interval(found), with_interval(found - ours)]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
