"""Recommending a mixture from a run's record, with no new training."""

import math
from statistics import fmean

import numpy as np

from data_shards.errors import InputError
from lightning_modules.jobs.schema import mean_scores
from sweeps.analysis.agreement import agreement, describe_agreement, harm_warning
from sweeps.analysis.branch_answer import BranchAnswer
from sweeps.analysis.leaderboard import Row, rank
from sweeps.analysis.mixture_estimate import MixtureEstimate, candidates
from sweeps.analysis.objective import (
    describe_objective,
    is_detected,
    objective_scenes,
    objective_sources,
    objective_value,
    pair_metric,
    sign,
    tolerance,
)
from sweeps.analysis.peers import SAME_SHARE, Peers
from sweeps.analysis.recommendation import Margin, Recommendation, SourceEffect
from sweeps.config.model import Sweep

BASELINES = ("equal", "natural", "best single")
MAX_ADVISED_REPEATS = 12
# The forecast of the bound is itself uncertain, so the advice aims a little below the tolerance.
AIM = 0.8


def recommend_run(peers: Peers) -> Recommendation:
    """Recommend from the branches of a mixture search or, in any other sweep, from the leaderboard."""
    record, estimate = peers.record, peers.estimate
    if peers.design and estimate:
        answer = _from_branches(peers, estimate)
    elif peers.numbers:
        answer = _from_leaderboard(peers)
    else:
        raise InputError(f"{record.folder} has too few finished mixtures to compare. {_doubt(peers)}")
    if doubt := _doubt(peers):
        answer.decided, answer.to_decide = False, doubt
    seeds = {seed for number in peers.numbers + peers.branches for seed in peers.scores(number)}
    folds = [objective_scenes(record.header_for(seed)) for seed in seeds]
    answer.scenes = {name: len({scene for fold in folds for scene in fold[name]}) for name in folds[0]}
    answer.runs = round(
        record.spent.steps / record.configurations[peers.reference].configuration.settings.steps, 2
    )
    metric = record.header.objective.metric
    named, unit = f"{':'.join(peers.sources)} at {answer.ratio}", " dB" if metric == "psnr" else f" {metric}"
    best = "the best mixture" if peers.simplex and estimate else "the best of those tried"
    cost = f" The sweep {'cost' if record.complete else 'has so far cost'} {answer.runs:.1f} runs."
    answer.warning, answer.agreement = _harm_warning(peers, answer), agreement(record)
    answer.sentence = f"{answer.warning} {answer.describe(named, unit, best)}".strip() + cost * bool(
        answer.runs
    )
    answer.notes += filter(None, [describe_agreement(record.header, answer.agreement)])
    return answer


def _harm_warning(peers: Peers, answer: Recommendation) -> str:
    """Judge the answer's model or, until that is trained, the run whose mixture is nearest to it."""
    record, shares = peers.record, np.array(list(answer.mixture.values()))
    labels = {n: record.configurations[n].label for n in peers.numbers + peers.branches if peers.scores(n)}
    number = min(labels, key=lambda n: (labels[n] != answer.trial, np.abs(peers.shares(n) - shares).sum()))
    scores = peers.scores(number)
    model = answer.trial or f"{labels[number]}, the run nearest to this mixture,"
    hazy = mean_scores(record.header_for(seed).hazy for seed in scores)
    return harm_warning(record.header, model, mean_scores(scores.values()), hazy)


def _from_branches(peers: Peers, estimate: MixtureEstimate) -> Recommendation:
    header, found = peers.record.header, BranchAnswer(peers, estimate)
    at_risk, gains = found.assessment
    params = peers.record.configurations[peers.reference].configuration.params
    answer = Recommendation(
        mixture=dict(zip(peers.sources, found.shares.tolist(), strict=True)),
        ratio=found.ratio,
        decided=found.is_decided,
        at_risk=at_risk,
        tolerance=found.tolerance,
        objective=describe_objective(header),
        score=sign(header) * float(estimate.predict(found.shares[None])[0]),
        params={path: found.ratio if path.endswith("mixture") else held for path, held in params.items()},
        to_decide="" if found.is_decided else _more_repeats(peers, found),
    )
    for (name, shares), gain in zip(found.baselines.items(), gains, strict=True):
        ratio, moved = estimate.region.whole_ratio(shares, SAME_SHARE), not peers.is_baseline(shares, name)
        answer.margins[name] = Margin(
            ratio=ratio, margin=gain.value, low=gain.low, high=gain.high, moved=moved
        )
    if not is_detected(header):  # A detector's score has no part that belongs to one source.
        points = np.vstack(
            [found.shares, found.baselines["equal"], candidates(estimate.region, found.shares)]
        )
        for name in (name for name in peers.sources if name in estimate.by_source):
            fit = estimate.by_source[name]
            chosen, equal, *_ = expected = fit.predict(points)
            answer.sources[name] = SourceEffect(
                score=sign(header) * chosen, gain=chosen - equal, gives_up=expected.max() - chosen
            )
    if found.number:
        _name_the_model(answer, peers, found.number)
    else:
        answer.notes.append("This mixture comes from the fit, and has not been trained in full.")
    if found.shortfall:
        answer.notes.append(
            f"The run from scratch contradicts the {'branches' if peers.branches else 'other runs'}: it "
            f"scored {found.shortfall:.2g} worse than they "
            "predict, so the bound and the intervals are wider by that much."
        )
    _find_as_good(answer, peers, estimate)
    return answer


def _more_repeats(peers: Peers, found: BranchAnswer) -> str:
    """What further repeats would buy, how to ask for them, and what they cost."""
    in_full = "Compare your favourites in full runs: list them under `space.mixture` in a new sweep."
    if found.shortfall:
        misjudges = "branches misjudge" if peers.branches else "the fit misjudges"
        return f"More repeats would not help, because {misjudges} this training. {in_full}"
    counts = range(found.repeats + 1, MAX_ADVISED_REPEATS + 1)
    needed = next((n for n in counts if found.expected_at_risk(n) <= AIM * found.tolerance), None)
    record, expected = peers.record, needed - found.repeats if needed else found.repeats
    # The search stops as soon as it is decided, so allowing more than the forecast costs only what is needed.
    more = 2 * expected + 2 if needed else expected
    settings = [record.configurations[number].configuration.settings for number in peers.design]
    steps = sum({job.id: job.steps for each in settings for job in each.jobs(0)}.values())
    search_seeds = len(Sweep.model_validate(record.header.sweep).seeds)
    changes, search = (
        f"--set search.confirm={found.repeats + more - search_seeds}",
        record.header.sweep.get("search", {}),
    )
    if search.get("steps"):
        changes += f" --set search.steps={record.spent.steps + more * steps + settings[0].steps}"
    if search.get("gpu_hours"):
        hours = (
            record.spent.device_seconds / 3600 * (1 + (more * steps + settings[0].steps) / record.spent.steps)
        )
        changes += f" --set search.gpu_hours={math.ceil(110 * hours) / 100:g}"
    cost, bound = steps / settings[0].steps, found.expected_at_risk(found.repeats + expected)
    limit = f"The search stops once it is decided, or after {more * cost:.0f}."
    return (
        f"Repeat the `hazesweep run` command with {changes}. About {expected * cost:.0f} more runs, and "
        f"one if the answer changes, should bring the bound to {bound:.2g}. "
    ) + (limit if needed else "Repeats are unlikely to reach the tolerance at any reasonable cost.")


def _from_leaderboard(peers: Peers) -> Recommendation:
    record, leader = peers.record, peers.numbers[0]
    header, board = record.header, rank(record)
    rows = {row.number: row for row in board.rows}
    # The leaderboard's gaps are to its first row, which may be a method that needs no training.
    leads = rows[leader].rank == 1
    at_risk = board.at_risk if leads and peers.rivals else None
    if at_risk is not None and peers.simplex and peers.estimate:
        at_risk = max(at_risk, peers.estimate.assessor(peers.shares(leader))(1).at_risk)
    answer = Recommendation(
        mixture=dict(zip(peers.sources, peers.shares(leader).tolist(), strict=True)),
        ratio=peers.ratio(leader),
        decided=at_risk is not None and at_risk <= tolerance(header),
        at_risk=at_risk,
        tolerance=tolerance(header),
        objective=describe_objective(header),
        score=0,
    )
    _name_the_model(answer, peers, leader)
    answer.score = rows[leader].score or 0
    baselines = {
        name: next((n for n in peers.numbers if peers.is_baseline(peers.shares(n), name)), None)
        for name in BASELINES
    }
    for name, number in baselines.items():
        answer.margins[name] = None
        if number is not None:
            gap, behind = (
                rows[number].gap,
                sign(header) * ((rows[leader].score or 0) - (rows[number].score or 0)),
            )
            interval = (
                {"margin": gap.behind - gap.luck, "low": gap.low, "high": gap.high}
                if gap and leads
                else {"margin": behind}
            )
            answer.margins[name] = Margin(ratio=peers.ratio(number), **interval)
    if set(peers.sources) <= set(objective_sources(header)):
        answer.sources = _measured_effects(peers, rows, baselines["equal"])
    tied = [number for number in peers.rivals if rows[number].tied]
    answer.as_good = list(dict.fromkeys(map(peers.ratio, tied)))
    answer.set_range(np.array([peers.shares(number) for number in [leader, *tied]]))
    if peers.estimate:
        _find_as_good(answer, peers, peers.estimate)
    if not answer.decided:
        search = "Train other mixtures: put `mixture: simplex` in `space`, with `search: {method: mixture}`."
        answer.to_decide = (board.advice if peers.rivals else "") or search
    return answer


def _name_the_model(answer: Recommendation, peers: Peers, number: int) -> None:
    """Its scores are those of the search's own seeds, which share their validation scenes."""
    record, entry = peers.record, peers.record.configurations[number]
    results = record.results(number)
    answer.trial, answer.params = entry.label, entry.configuration.params
    answer.model = str(record.checkpoint(record.trials[number][next(iter(results))]))
    answer.score = fmean(objective_value(record.header, each.scores) for each in results.values())
    means = mean_scores(each.scores for each in results.values())
    for name, effect in answer.sources.items():
        effect.score = means[name][pair_metric(record.header)]


def _measured_effects(peers: Peers, rows: dict[int, Row], equal: int | None) -> dict[str, SourceEffect]:
    better, metric = sign(peers.record.header), pair_metric(peers.record.header)
    means = {n: {name: rows[n].metrics[name][metric] for name in peers.sources} for n in peers.numbers}
    return {
        name: SourceEffect(
            score=(score := means[peers.numbers[0]][name]),
            gain=None if equal is None else better * (score - means[equal][name]),
            gives_up=max(better * (each[name] - score) for each in means.values()),
        )
        for name in peers.sources
    }


def _find_as_good(answer: Recommendation, peers: Peers, estimate: MixtureEstimate) -> None:
    answer.find_as_good(estimate.predict, estimate.region)
    tried = peers.branches + peers.numbers
    chosen, *expected = estimate.predict(np.array([list(answer.mixture.values()), *map(peers.shares, tried)]))
    near = (
        n for n, value in zip(tried, expected, strict=True) if chosen - value <= (answer.as_good_within or 0)
    )
    answer.as_good = [ratio for ratio in dict.fromkeys(map(peers.ratio, near)) if ratio != answer.ratio]


def _doubt(peers: Peers) -> str:
    """What the user must do to complete the search, or "" if it is complete."""
    record = peers.record
    if not record.complete:
        return "Let the sweep finish. To continue it, repeat the command that started it."
    if crashed := record.crashed():
        return f"Run the sweep again, to retry what crashed: {', '.join(crashed[:4])}."
    of_search = [
        each for each in record.configurations.values() if each.configuration.origin in ("branch", "mixture")
    ]
    if diverged := [each.label for each in of_search if record.status(each.number) == "diverged"]:
        return f"Training diverged in {', '.join(diverged[:4])}. Lower `lr`, or add `warmup` or `clip`."
    return ""
