"""The mixture search beside the alternatives, judged on scenes and seeds that no search saw.

python -m benchmarks.mixtures --data FOLDER --network antn --sources 3

It replays the runs of benchmarks.mixture_tables for 100 random weightings of the sources. Ours goes through
the product's own search and `recommend`, with their defaults. Every pick is moved to the nearest mixture
of the pool. Regret is the PSNR that it loses against the pool's best, on the judging scenes and on a seed
that no method used. The bounds are checked on the three seeds that our search did not use. Intervals are
over the twelve pairs of outer split and seed.
"""

from collections import defaultdict

import numpy as np
import optuna
from scipy import stats

from benchmarks.mixture_tables import POOL_SEEDS, TRIAL, load_table, table_arguments
from sweeps.config.simplex import ratio_shares
from tests.sweeps.mixture_worlds import MixtureSimulator

OBJECTIVES = 100
GRID_SCENES = 5
FINALISTS = 3
RANDOM_REPEATS = 20
RUNG_COSTS = {"quarter": 0.25, "half": 0.25, "whole": 0.5}


class Split:
    """One outer split's runs. `means[kind]` is pool seeds x mixtures x sources."""

    def __init__(self, runs: dict[tuple[int, int], dict]) -> None:
        self.first = [each for (fold, _), each in runs.items() if fold == 0]
        self.further = [each for (fold, _), each in runs.items() if fold]
        self.ratios, self.sources = list(self.first[0]["pool"]), list(self.first[0]["scenes"])
        self.pool = np.array(list(map(ratio_shares, self.ratios)))
        self.means = {kind: self._means(kind) for kind in (*RUNG_COSTS, "judged")}

    def nearest(self, shares: np.ndarray) -> int:
        return int(np.square(self.pool - shares).sum(1).argmin())

    def on_five_scenes(self, half: int) -> np.ndarray:
        scenes = self.first[0]["scenes"]
        chosen = {
            name: sorted(set(each))[half * GRID_SCENES :][:GRID_SCENES] for name, each in scenes.items()
        }
        return self._means("whole", {name: np.isin(scenes[name], chosen[name]) for name in scenes})

    def judging_error(self, pick: int, baseline: int, weights: np.ndarray, left_out: int) -> float:
        """The standard error of a judged gain, from its 15 scenes a source and its three seeds."""
        pools = [each["pool"] for seed, each in enumerate(self.first) if seed != left_out]
        by_seed, variance = np.zeros(len(pools)), 0
        for source, weight in zip(self.sources, weights, strict=True):
            picked, base = (
                np.array([pool[self.ratios[index]]["judged"][source] for pool in pools])
                for index in (pick, baseline)
            )
            by_seed += weight * (picked - base).mean(1)
            variance += (weight * stats.sem((picked - base).mean(0))) ** 2
        return np.sqrt(variance + stats.sem(by_seed) ** 2)

    def _means(self, kind: str, images: dict | None = None) -> np.ndarray:
        def means(run: dict) -> list[float]:
            return [
                np.mean(np.array(run[kind][name])[images[name] if images else ...]) for name in self.sources
            ]

        return np.array([[means(seed["pool"][ratio]) for ratio in self.ratios] for seed in self.first])


def our_search(split: Split, seed: int, weights: np.ndarray):
    repeats = [split.first[seed], split.further[seed % len(split.further)]]

    def scores_of(job, shares, fold):
        if job.is_branch or job.last_step < job.stage.steps:  # A trunk's own scores are not used.
            branches = repeats[fold]["branches"]
            return branches[
                min(branches, key=lambda ratio: np.abs(ratio_shares(ratio) - shares).sum())
            ].values()
        return repeats[0]["pool"][split.ratios[split.nearest(shares)]]["whole"].values()

    objective = {"across": dict(zip(split.sources, weights.tolist(), strict=True))}
    scenes = [each["scenes"] for each in repeats]
    return MixtureSimulator(scenes, scores_of, TRIAL["steps"], objective=objective).recommendation()


def by_grid(values: np.ndarray, seed: int) -> int:
    """The best three on one seed are repeated on two more, all on the same five scenes."""
    finalists = np.argsort(-values[seed])[:FINALISTS]
    return int(finalists[values[np.arange(seed, seed + 3) % POOL_SEEDS][:, finalists].mean(0).argmax()])


def by_chance(values: np.ndarray, runs: int, random: np.random.Generator) -> list[int]:
    tried = [random.choice(len(values), runs, replace=False) for _ in range(RANDOM_REPEATS)]
    return [int(each[values[each].argmax()]) for each in tried]


def by_tpe(split: Split, seed: int, weights: np.ndarray, budget: float, random: np.random.Generator) -> int:
    """Optuna's own sampler and successive halving. A mixture that it has tried before costs it nothing."""
    paid, finished = {}, {}
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=int(random.integers(2**31))),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
    )
    while sum(paid.values()) < budget and len(study.trials) < 4 * budget:
        trial = study.ask()
        draws = -np.log([trial.suggest_float(source, 1e-6, 1 - 1e-6) for source in split.sources])
        index = split.nearest(draws / draws.sum())
        for rung, (kind, cost) in enumerate(RUNG_COSTS.items()):
            paid[index, kind], value = cost, split.means[kind][seed, index] @ weights
            trial.report(value, 2**rung)
            if kind != "whole" and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            finished[index] = value
            study.tell(trial, value)
    return max(finished, key=finished.get)


def replay(split: Split, seed: int) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Each method's mean regret over the objectives, and what ours claimed for each objective."""
    count, random = len(split.sources), np.random.default_rng(seed)
    regrets, claims, equal = defaultdict(list), defaultdict(list), split.nearest(np.full(count, 1 / count))
    five_scenes = split.on_five_scenes(seed % 2)
    for weights in np.random.default_rng(0).dirichlet(np.ones(count), OBJECTIVES):
        answer, seen = our_search(split, seed, weights), split.means["whole"][seed] @ weights
        pick = split.nearest(np.array(list(answer.mixture.values())))
        picks = {
            "Ours": pick,
            "The grid, with confirmation (34 runs)": by_grid(five_scenes @ weights, seed),
            "TPE with halving (5 runs)": by_tpe(split, seed, weights, 5, random),
            "Random (5 runs)": by_chance(seen, 5, random),
            "Random (26 runs)": by_chance(seen, 26, random),
            "The objective's own weights (1 run)": split.nearest(weights),
            "Equal weights (1 run)": equal,
        }
        judged = split.means["judged"] @ weights
        for name, picked in picks.items():
            regrets[name].append(judged[seed - 1].max() - judged[seed - 1, picked].mean())
        truth, gain = np.delete(judged, seed, axis=0).mean(0), answer.margins["equal"]
        claims["runs"].append(answer.runs)
        claims["at_risk"].append(answer.at_risk)
        claims["at_risk holds"].append(truth.max() - truth[pick] <= answer.at_risk)
        claims["decided"].append(answer.decided)
        miss = truth[pick] - truth[equal] - gain.margin
        reach = gain.high - gain.margin if miss > 0 else gain.margin - gain.low
        claims["the gain's interval covers"].append(abs(miss) <= reach)
        judging_reach = stats.norm.ppf(0.975) * split.judging_error(pick, equal, weights, seed)
        claims["allowing for the judge's noise"].append(abs(miss) <= np.hypot(reach, judging_reach))
        claims["its width"].append(gain.high - gain.low)
        claims["contradicted"].append(any("contradicts" in note for note in answer.notes))
    return {name: np.mean(each) for name, each in regrets.items()}, claims


def with_interval(values: np.ndarray) -> str:
    return f"{values.mean():z.3f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.3f}"


def main() -> None:
    arguments = table_arguments(__doc__)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    splits = map(Split, load_table(arguments.data, arguments.out, arguments.network, arguments.sources))
    regrets, claims = zip(
        *(replay(split, seed) for split in splits for seed in range(POOL_SEEDS)), strict=True
    )
    ours = np.array([each["Ours"] for each in regrets])
    print("| Method | Regret, dB | Less ours |\n| --- | --- | --- |")
    for name in regrets[0]:
        found = np.array([each[name] for each in regrets])
        print(f"| {name} | {with_interval(found)} | {with_interval(found - ours)} |")
    for name in claims[0]:
        values = np.concatenate([each[name] for each in claims]).astype(float)
        print(f"{name}: mean {values.mean():.3f}, median {np.median(values):.3f}")


if __name__ == "__main__":
    main()
