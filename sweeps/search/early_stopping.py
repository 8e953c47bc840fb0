"""Successive halving without waiting (Li et al., 2020), on the optimiser step.

A trial pauses at each rung and goes on only if it is in the better half of those that have reached that
step so far. Pausing changes nothing in a trial that goes on, and a stopped one is never taken up again.
"""

from statistics import fmean, median

from sweeps.analysis.objective import objective_value, sign
from sweeps.config.configuration import Settings
from sweeps.record.record import Record

RUNG_SHARES = (1 / 4, 1 / 2)
MIN_PEERS = 3


def rungs(settings: Settings) -> list[int]:
    """Steps of the trial, all in its last stage and after that stage's warm-up."""
    if not settings.stages:
        return []
    last = settings.stages[-1]
    within = sorted({int(last.steps * share) for share in RUNG_SHARES})
    return [settings.steps - last.steps + step for step in within if step > last.warmup]


def rung_score(record: Record, number: int, step: int) -> float | None:
    """The row's score at this step, once all its seeds are there."""
    trials = [trial for trial in record.trials[number].values() if step in trial.rungs]
    outcomes = [record.outcomes.get(trial.jobs[trial.ends.index(step)]) for trial in trials]
    scores = [outcome.scores for outcome in outcomes if outcome and outcome.status == "finished"]
    if not scores or len(scores) < len(trials):
        return None
    return fmean(objective_value(record.header, each) for each in scores)


def passes(record: Record, step: int, score: float) -> bool:
    peers = [sign(record.header) * judged.score for judged in record.decisions[step].values()]
    return len(peers) < MIN_PEERS or sign(record.header) * score >= median(peers)
