"""The leaderboard's error rates, in simulated sweeps that use the real confirmation, record and leaderboard.

python -m benchmarks.certainty [claims|leads|bounds|stopping|advice] [SWEEPS]
"""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_modules.jobs.schema import Outcome
from sweeps.analysis.leaderboard import Leaderboard, rank
from sweeps.analysis.repeats import runs_spent
from sweeps.config.configuration import Configuration, Settings
from sweeps.config.model import Objective, SearchSection
from sweeps.record import entries
from sweeps.record.record import Record
from sweeps.search.finalists import confirm_and_test

SCENES = 5
# In dB, for one trial: a paired difference on five scenes then has a standard error of 0.3.
SCENE_NOISE = 0.3 * np.sqrt(SCENES / 2)
SEED_NOISE = 0.175
SCENE_DIFFICULTY = 1.6
SEED_NOISES = (0.1, SEED_NOISE, 0.4, 0.85)
TRIALS = (2, 3, 5, 10, 20)
LEAD = 1.65
SPLITS = {"fresh": (10, 5), "fixed": (SCENES, 1)}
"""The scenes in a fold, and the number of folds."""
SMALL_LEADS = (0.01, 1, 2)
"""For the coverage of `at_risk`, in standard errors of a difference on one seed. A tie risks nothing."""
SWEEPS = {"claims": 150, "leads": 200, "bounds": 150, "stopping": 150, "advice": 25}


class Rates(NamedTuple):
    claimed: float
    found: float
    """The share of sweeps in which the claimed winner was the trial with the true lead."""
    covered: float
    """The share of sweeps in which the leader was truly within `at_risk` of the best trial."""
    at_risk: float
    """The median."""
    runs: float
    """The mean number of trials on fresh seeds."""


def header_for(scenes: dict[str, list[str]]) -> entries.Header:
    blank = {"location": "", "checksum": "", "role": "train", "splits": {"test": 0}, "masked": 0}
    psnr = entries.MetricRecord(convention="simulated", higher_is_better=True)
    return entries.Header(
        id="simulated",
        name="simulated",
        sweep={},
        objective=Objective(),
        sources={
            name: entries.SourceRecord(**blank, images=each, scenes=each) for name, each in scenes.items()
        },
        protocol=entries.Protocol(metrics={"psnr": psnr}, resize=None),
        hazy={name: {"psnr": [0.0] * len(each)} for name, each in scenes.items()},
    )


def folded_header(scenes: int, folds: int) -> entries.Header:
    """One source, whose scenes are named by consecutive numbers."""
    first, *others = ([str(fold * scenes + scene) for scene in range(scenes)] for fold in range(folds))
    header = header_for({"a": first})
    header.folds = [
        entries.Fold(sources={"a": entries.FoldSource(images=each, scenes=each)}, hazy=header.hazy)
        for each in others
    ]
    return header


class Sweep:
    """A finished search, in which each trial's true score is its entry in `levels`."""

    def __init__(
        self, header: entries.Header, levels: Sequence[float], seed_noise: float, random: np.random.Generator
    ) -> None:
        self.record, self.seed_noise, self.random = Record(Path(), header), seed_noise, random
        scenes = len(header.sources["a"].scenes) * (1 + len(header.folds))
        self.truth = random.normal(20, SCENE_DIFFICULTY, scenes) + random.normal(
            np.reshape(levels, (-1, 1)), SCENE_NOISE, (len(levels), scenes)
        )
        for number in range(len(levels)):
            configuration = Configuration(
                settings=Settings(model={"name": "simulated", "number": number}, stages=[])
            )
            self.record.apply(
                entries.ConfigurationEntry(
                    number=number, key="", label=str(number), configuration=configuration
                )
            )
            self._train(number, seed=0, fold=0)

    def confirm(self, count: int) -> Leaderboard:
        """Train what the product asks for with this `search.confirm`, and rank the result."""
        while wanted := next(confirm_and_test(self.record, list(range(1, 1 + count))), None):
            if isinstance(wanted, list):
                for request in wanted:
                    self._train(request.configuration.settings.model["number"], request.seed, request.fold)
            else:
                self.record.apply(wanted)
        self.record.apply(entries.Completed(time=0))
        return rank(self.record)

    def _train(self, number: int, seed: int, fold: int) -> None:
        job, purpose = f"{number} {seed}", "confirm" if seed else "search"
        self.record.apply(entries.Trial(number=number, seed=seed, purpose=purpose, fold=fold, jobs=[job]))
        scenes = list(map(int, self.record.header_for(seed).sources["a"].scenes))
        scores = self.truth[number, scenes] + self.random.normal(0, self.seed_noise)
        outcome = Outcome(status="finished", scores={"a": {"psnr": scores.tolist()}})
        self.record.apply(entries.Ended(job=job, time=0, outcome=outcome))


def simulate(trials: int, lead: float, repeats: int, split: str, seed_noise: float) -> Iterator[Sweep]:
    """Sweeps in which the first trial is truly `lead` dB ahead of the others, which are equal."""
    random = np.random.default_rng([trials, round(1000 * lead), round(1000 * seed_noise)])
    header = folded_header(*SPLITS[split])
    return (Sweep(header, [lead] + [0] * (trials - 1), seed_noise, random) for _ in range(repeats))


def rates(
    trials: int,
    lead: float,
    repeats: int,
    split: str = "fresh",
    seed_noise: float = SEED_NOISE,
    confirm: int = SearchSection().confirm,
) -> Rates:
    results = []
    for sweep in simulate(trials, lead, repeats, split, seed_noise):
        board = sweep.confirm(confirm)
        is_right, runs = board.rows[0].trial == "0", runs_spent(sweep.record)
        is_covered = is_right or lead <= board.at_risk
        results.append((board.decided, board.decided and is_right, is_covered, board.at_risk, runs))
    claimed, found, covered, at_risk, runs = np.array(results, float).T
    return Rates(claimed.mean(), found.mean(), covered.mean(), float(np.median(at_risk)), runs.mean())


def followed_advice(
    trials: int, repeats: int, split: str = "fresh", seed_noise: float = SEED_NOISE
) -> list[tuple[bool, int, int]]:
    """For each sweep of equal trials that got a command: whether it worked, its cost and its quote."""
    results = []
    for sweep in simulate(trials, 0, repeats, split, seed_noise):
        advice = sweep.confirm(SearchSection().confirm).advice
        if found := re.search(r"about ([\d.]+), .*search.confirm=(\d+), .* (\d+) more runs", advice):
            before, board = runs_spent(sweep.record), sweep.confirm(int(found[2]))
            results.append(
                (board.at_risk <= float(found[1]), runs_spent(sweep.record) - before, int(found[3]))
            )
    return results


def one_seed_error(split: str, seed_noise: float) -> float:
    return float(np.sqrt(2 * SCENE_NOISE**2 / SPLITS[split][0] + 2 * seed_noise**2))


def cases(table: str, split: str) -> list[tuple[int, float, float, int]]:
    """The rows of a table, as trials, lead, seed noise and `search.confirm`."""
    ends = SEED_NOISES[0], SEED_NOISES[-1]
    return {
        "claims": [(trials, 0, noise, 2) for trials in TRIALS for noise in SEED_NOISES],
        "leads": [(trials, LEAD, SEED_NOISE, 2) for trials in (2, 5, 20)],
        "bounds": [
            (trials, lead * one_seed_error(split, noise), noise, 2)
            for trials in (3, 20)
            for noise in ends
            for lead in SMALL_LEADS
        ],
        "stopping": [(trials, 0.001, noise, 8) for trials in (2, 5) for noise in ends],
    }[table]


def print_table(table: str, repeats: int) -> None:
    for split in SPLITS:
        for trials in (2, 5, 20) if table == "advice" else ():
            results = followed_advice(trials, repeats, split)
            worked, runs, quoted = np.mean(results or [[np.nan] * 3], axis=0)
            told = (
                f"{len(results)} of {repeats} advised, {worked:.0%} worked, {runs:.0f} runs of {quoted:.0f}"
            )
            print(f"{split}, {trials} trials: {told}", flush=True)
        for trials, lead, noise, confirm in cases(table, split) if table != "advice" else ():
            # Two equal trials come closest to the limit, so they get more sweeps.
            count = repeats * 20 // 3 if trials == 2 and not lead else repeats
            got = rates(trials, lead, count, split, noise, confirm)
            print(
                f"{split}, {trials:2} trials, lead {lead:.3f}, seed noise {noise:.3f}: "
                f"claimed {got.claimed:.1%}, found {got.found:.1%}, covered {got.covered:.1%}, "
                f"at risk {got.at_risk:.2f}, {got.runs:.1f} runs",
                flush=True,
            )


if __name__ == "__main__":
    for name in sys.argv[1:2] or SWEEPS:
        print(name)
        print_table(name, int(sys.argv[2]) if sys.argv[2:] else SWEEPS[name])
