"""Pruning: asynchronous successive halving (Li et al., 2020), on the optimiser step.

A trial pauses at each rung, and goes on only if it is in the better half of those that have reached that
step so far. Pausing does not change the trial's scores, and a pruned trial is never resumed.
"""

from statistics import fmean, median

from sweeps.analysis.objective import objective_value, sign
from sweeps.config.configuration import Settings
from sweeps.record.entries import PruningDecision
from sweeps.record.record import Record

RUNG_SHARES = (1 / 4, 1 / 2)
MIN_PEERS = 3
"""This many configurations pass each rung before any is pruned there."""


def rungs(settings: Settings) -> list[int]:
    """The steps at which a trial may be pruned. All lie in its last stage, after the warm-up."""
    if not settings.stages:
        return []
    last = settings.stages[-1]
    within = sorted({int(last.steps * share) for share in RUNG_SHARES})
    return [settings.steps - last.steps + step for step in within if step > last.warmup]


def decide_pruning(record: Record, number: int) -> PruningDecision | None:
    """Whether configuration `number` goes on or is pruned, if all its seeds have just reached a rung."""
    direction = sign(record.header)
    for step in record.configurations[number].configuration.rungs:
        trials = [trial for trial in record.trials[number].values() if step in trial.rungs]
        outcomes = [record.outcomes.get(trial.jobs[trial.ends.index(step)]) for trial in trials]
        scores = [outcome.scores for outcome in outcomes if outcome and outcome.status == "finished"]
        if number in record.decisions[step] or not scores or len(scores) < len(trials):
            continue
        score = fmean(objective_value(record.header, each) for each in scores)
        peers = [direction * decision.score for decision in record.decisions[step].values()]
        passed = len(peers) < MIN_PEERS or direction * score >= median(peers)
        # Never prune trials that have already trained past this rung, as after a damaged line was deleted.
        passed = passed or all(record.has_gone_past(trial, step) for trial in trials)
        return PruningDecision(number=number, step=step, score=score, passed=passed)
    return None
