"""How often a winner is claimed, in simulated sweeps that go through the real record and leaderboard.

python -m benchmarks.certainty
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_modules.jobs.schema import Outcome
from sweeps.analysis.leaderboard import rank
from sweeps.config.configuration import Configuration, Settings
from sweeps.config.model import Objective, SearchSection
from sweeps.record import entries
from sweeps.record.record import Record
from sweeps.search.finalists import choose_finalists

SCENES = 5
# In dB, for one trial: a paired difference on five scenes then has a standard error of 0.3.
SCENE_NOISE = 0.3 * np.sqrt(SCENES / 2)
SEED_NOISE = 0.175
SCENE_DIFFICULTY = 1.6
SEED_NOISES = (0.1, SEED_NOISE, 0.4, 0.85)
TRIALS = (2, 3, 5, 20)
LEAD = 1.65
SPLITS = {"fresh": (10, 5), "fixed": (SCENES, 1)}
"""The scenes in a fold, and the number of folds."""
SMALL_LEADS = (0.01, 1, 2)
"""For the coverage of `at_risk`, in standard errors of a difference on one seed. A tie risks nothing."""


class Rates(NamedTuple):
    claimed: float
    found: float
    """The share of sweeps in which the claimed winner was the trial with the true lead."""


def header_for(scenes: dict[str, list[str]]) -> entries.Header:
    blank = {"location": "", "checksum": "", "role": "train", "splits": {}, "masked": 0}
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


def claim_rate(trials: int, lead: float, repeats: int, confirm: int = SearchSection().confirm) -> Rates:
    """The first trial leads by `lead` standard errors of a difference between two finalists."""
    random = np.random.default_rng(0)
    header = header_for({"a": [str(scene) for scene in range(SCENES)]})
    error = np.sqrt(2 * SCENE_NOISE**2 / SCENES + 2 * SEED_NOISE**2 / (1 + confirm))
    configuration = Configuration(settings=Settings(model={}, stages=[]))
    claimed = found = 0
    for _ in range(repeats):
        truth = random.normal(20, SCENE_DIFFICULTY, SCENES) + random.normal(0, SCENE_NOISE, (trials, SCENES))
        truth[0] += lead * error
        record = Record(Path(), header)
        for number in range(trials):
            record.apply(
                entries.ConfigurationEntry(
                    number=number, key="", label=str(number), configuration=configuration
                )
            )
            _train(record, number, 0, truth[number] + random.normal(0, SEED_NOISE))
        record.apply(entries.Finalists(numbers=choose_finalists(record), seeds=list(range(1, 1 + confirm))))
        for number in record.finalists.numbers:
            for seed in record.finalists.seeds:
                _train(record, number, seed, truth[number] + random.normal(0, SEED_NOISE))
        record.apply(entries.Completed(time=0))
        board = rank(record)
        claimed += board.decided
        found += board.decided and board.rows[0].trial == "0"
    return Rates(claimed / repeats, found / repeats)


def _train(record: Record, number: int, seed: int, scores: np.ndarray) -> None:
    job = f"{number} {seed}"
    record.apply(entries.Trial(number=number, seed=seed, purpose="confirm" if seed else "search", jobs=[job]))
    outcome = Outcome(status="finished", scores={"a": {"psnr": scores.tolist()}})
    record.apply(entries.Ended(job=job, time=0, outcome=outcome))


if __name__ == "__main__":
    print("trials  lead in standard errors  winner claimed  the true leader")
    for trials in (2, 4, 20):
        for lead in (0, 3, 5, 8):
            rates = claim_rate(trials, lead, repeats=2000)
            print(f"{trials:6} {lead:24} {rates.claimed:15.1%} {rates.found:16.1%}")
