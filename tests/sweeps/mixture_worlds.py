"""Simulated mixture sweeps with a known truth, which go through the real search, record and `recommend`."""

import itertools
from pathlib import Path

import numpy as np

from sweeps.analysis.peers import Peers
from sweeps.analysis.recommending import recommend_run
from sweeps.config.model import Objective
from sweeps.record import entries
from tests.sweeps.simulated_runs import SimulatedRun
from tests.sweeps.simulator import Simulator

STEPS = 600
FOLDS = 5
SCENES = 10


def header_with_folds(scenes, objective):
    """`scenes` holds, for each fold, the scene of each of each source's validation images."""
    header = SimulatedRun(Path("simulated"), list(scenes[0])).header
    folds = [
        entries.Fold(
            sources={name: entries.FoldSource(images=each, scenes=each) for name, each in fold.items()},
            hazy={name: {"psnr": [10.0] * len(each)} for name, each in fold.items()},
        )
        for fold in scenes
    ]
    first = header.model_copy(update={"folds": folds}).on_fold(1)
    return first.model_copy(update={"folds": folds[1:], "objective": objective})


class MixtureSimulator(Simulator):
    """The default mixture search on one slot. `scores_of(job, shares, fold)` gives each source's PSNRs."""

    def __init__(self, scenes, scores_of, steps=STEPS, **sections):
        sources = list(scenes[0])
        sweep = {
            "sources": dict.fromkeys(sources, ""),
            "trial": {"model": "aod_net", "steps": steps},
            "space": {"mixture": "simplex"},
            **sections,
            "search": {"method": "mixture", **sections.get("search", {})},
        }

        def result_of(job):
            shares = np.array([job.stage.mixture[0].get(name, 0) for name in sources])
            found = scores_of(job, shares, self.record.folds[job.seed] % len(scenes))
            return {name: {"psnr": list(each)} for name, each in zip(sources, found, strict=True)}

        header = header_with_folds(scenes, Objective(**sections.get("objective", {})))
        super().__init__(sweep, result_of, header=header)
        self.header.sweep = self.sweep.model_dump(mode="json")

    def change(self, **search):
        """Start the command again, as with `--set search.NAME=VALUE`."""
        self.sweep.search = self.sweep.search.model_copy(update=search)
        self.header.sweep = self.sweep.model_dump(mode="json")
        self.launch()
        return self

    def recommendation(self):
        return recommend_run(Peers(self.run()))


class World:
    """`truth(shares)` gives each source's true score. The noises are in dB, on a difference of two runs.

    A scene and a seed each tilt the whole response, as real ones do, and also move each run on its own.
    """

    def __init__(self, truth, seed=0, sources="abc", seed_noise=0.15, scene_noise=0.67, of_full_runs=None):
        self.truth, self.sources, self._seed, self._of_full_runs = (
            truth,
            list(sources),
            seed,
            of_full_runs or truth,
        )
        self._seed_noise, self._scene_noise = seed_noise, scene_noise

    def simulator(self, **sections):
        scenes = [
            {name: [f"{name}{fold}-{n}" for n in range(SCENES)] for name in self.sources}
            for fold in range(FOLDS)
        ]
        return MixtureSimulator(scenes, self._scores, **sections)

    def regret(self, shares, weights):
        parts = (each for each in itertools.product(range(25), repeat=len(shares) - 1) if sum(each) <= 24)
        grid = np.array([[*each, 24 - sum(each)] for each in parts]) / 24
        return (self.truth(grid) @ weights).max() - self.truth(shares) @ weights

    def _scores(self, job, shares, fold):
        count = len(self.sources)
        of_fold, of_seed = (
            np.random.default_rng([self._seed, kind, n]) for kind, n in enumerate([fold, job.seed])
        )
        of_run = np.random.default_rng([self._seed, int(job.id, 16)])
        scenes = of_fold.normal(0, 1.6, (count, SCENES))
        scenes += self._scene_noise * of_fold.normal(0, 0.9, (count, SCENES, count)) @ shares
        scenes += self._scene_noise * of_run.normal(0, 0.3, (count, SCENES))
        seeds = self._seed_noise * (
            of_seed.normal(0, 1, (count, count)) @ shares + of_run.normal(0, 0.5, count)
        )
        return 20 + ((self.truth if job.is_branch else self._of_full_runs)(shares) + seeds)[:, None] + scenes


def random_truth(random, size, count=3):
    """Each source gains about `size` dB from its own data, and a little from the others'."""
    knee = np.exp(random.uniform(np.log(0.03), np.log(0.4)))
    gains = size * (np.diag(random.uniform(0.5, 1.5, count)) + random.normal(0, 0.25, (count, count)))
    return lambda shares: np.log1p(shares / knee) / np.log1p(1 / knee) @ gains.T
