"""This mixture, by this margin, this sure: from a run's record, with no new training."""

import math
from collections.abc import Callable
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from lightning_modules.jobs.schema import ImageScores, Options, mean_scores
from sweeps.analysis.certainty import Gap, gaps_to_first
from sweeps.analysis.objective import describe_objective, is_detected, objective_value, pair_metric, sign
from sweeps.analysis.peers import Peers
from sweeps.analysis.response import Response, best_mixture, merit, shares_as_good
from sweeps.config.simplex import Floats, ratio_shares
from sweeps.record.record import Record

# A gap of this many standard errors is called clear about four times in five.
ERRORS_TO_DECIDE = 3.5


class Margin(BaseModel):
    """The lead over a baseline. For a mixture that was not trained, it is a prediction, with no interval."""

    ratio: str
    margin: float
    low: float | None = None
    high: float | None = None


class SourceEffect(BaseModel):
    score: float
    gain: float | None
    """Over equal weights."""
    gives_up: float
    """Against the trained mixture that is best for this source."""


class Recommendation(BaseModel):
    mixture: dict[str, float]
    ratio: str
    decided: bool
    sentence: str
    objective: str
    trial: str | None = None
    """None if the mixture comes from a fit, and has not been trained."""
    score: float
    params: Options = {}
    margins: dict[str, Margin | None] = {}
    """Over `equal`, `natural` and `best single`. None for one that was not trained."""
    as_good: list[str] = []
    """Trained mixtures that are inside the noise of it."""
    range: dict[str, tuple[float, float]]
    """Each source's lowest and highest share over the mixtures that are as good."""
    sources: dict[str, SourceEffect] = {}
    to_decide: str = ""
    sweep_file: str | None = None
    notes: list[str] = []
    predicted: list[float] | None = None


def recommend_run(record: Record, reweighted: bool = False) -> Recommendation:
    """`reweighted` says that the record's objective is not the one that the search served."""
    peers = Peers(record, reweighted)
    header, leader, response = record.header, peers.numbers[0], peers.response()
    rivals, doubt = peers.rivals, _doubt(record)
    compared = list(dict.fromkeys([*peers.numbers, *rivals]))
    gaps = dict(
        zip(
            compared,
            gaps_to_first(header, [peers.scores(n) for n in compared], peers.contenders),
            strict=True,
        )
    )
    tied = [number for number in rivals if not gaps[number].is_clear]
    decided = bool(rivals) and not tied and not doubt and all(gaps[n].covers_seeds for n in rivals)
    as_good = np.array([peers.shares(number) for number in [leader, *tied]])
    recommendation = Recommendation(
        mixture=dict(zip(peers.sources, peers.shares(leader).tolist(), strict=True)),
        ratio=peers.ratio(leader),
        decided=decided,
        sentence="",
        objective=describe_objective(header),
        trial=record.configurations[leader].label,
        score=fmean(objective_value(header, each) for each in peers.scores(leader).values()),
        params=record.configurations[leader].configuration.params,
        margins={
            name: None if n is None else _margin(peers.ratio(n), gaps[n])
            for name, n in peers.baselines().items()
        },
        as_good=list(dict.fromkeys(map(peers.ratio, tied))),
        range={},
        sources=_effects(peers, _means(peers, leader)),
        to_decide=""
        if decided
        else doubt or _to_decide([gaps[n] for n in tied or rivals], len(peers.scores(leader))),
    )
    if response is not None:

        def value(shares: Floats) -> Floats:
            return merit(header, header.objective, peers.sources, response.predict(shares))

        if reweighted and peers.has_branches:
            recommendation = _from_fit(recommendation, peers, value, response)
        chosen = np.array(list(recommendation.mixture.values()))
        noise = min((math.hypot(gaps[n].scene_error, gaps[n].seed_error) for n in rivals), default=0)
        beaten = np.array([peers.shares(number) for number in peers.numbers[1:] if number not in tied])
        near = shares_as_good(value, peers.region, chosen, 2 * noise, beaten)
        as_good = np.vstack([near, as_good]) if recommendation.trial else near
    recommendation.range = share_ranges(peers.sources, as_good)
    recommendation.sentence = _sentence(recommendation, peers, gaps[rivals[0]] if rivals else None)
    return recommendation


def share_ranges(sources: list[str], mixtures: Floats) -> dict[str, tuple[float, float]]:
    return {
        name: (round(shares.min(), 3), round(shares.max(), 3))
        for name, shares in zip(sources, mixtures.T, strict=True)
    }


def _from_fit(
    trained: Recommendation, peers: Peers, value: Callable[[Floats], Floats], response: Response
) -> Recommendation:
    """The fit's best for an objective that no full run was aimed at."""
    ratio = peers.region.whole_ratio(best_mixture(value, peers.region))
    if ratio in map(peers.ratio, peers.numbers):
        return trained
    shares = ratio_shares(ratio)[None]
    margins = {
        name: None
        if n is None
        else Margin(ratio=peers.ratio(n), margin=value(shares)[0] - value(peers.shares(n)[None])[0])
        for name, n in peers.baselines().items()
    }
    changes = {
        "mixture": dict(zip(peers.sources, shares[0].tolist(), strict=True)),
        "ratio": ratio,
        "decided": False,
        "trial": None,
        "score": sign(peers.record.header) * float(value(shares)[0]),
        "params": {
            path: ratio if path.endswith("mixture") else held for path, held in trained.params.items()
        },
        "margins": margins,
        "as_good": [],
        "sources": _effects(peers, response.predict(shares)[0].tolist()),
        "to_decide": f"Train it beside {trained.ratio}, the best trained mixture for this objective.",
    }
    return trained.model_copy(update=changes)


def _margin(ratio: str, gap: Gap) -> Margin:
    return Margin(ratio=ratio, margin=gap.behind, low=gap.low, high=gap.high)


def _means(peers: Peers, number: int) -> list[float]:
    scores: list[ImageScores] = list(peers.scores(number).values())
    return [mean_scores(scores)[name][pair_metric(peers.record.header)] for name in peers.sources]


def _effects(peers: Peers, scores: list[float]) -> dict[str, SourceEffect]:
    if is_detected(peers.record.header):
        return {}  # A detector's score has no part that belongs to one source.
    better, equal = sign(peers.record.header), peers.baselines()["equal"]
    best = (better * np.array([_means(peers, number) for number in peers.numbers])).max(0)
    return {
        name: SourceEffect(
            score=score,
            gain=None if equal is None else better * (score - _means(peers, equal)[index]),
            gives_up=max(0, best[index] - better * score),
        )
        for index, (name, score) in enumerate(zip(peers.sources, scores, strict=True))
    }


def _doubt(record: Record) -> str:
    """What is missing from the search itself, however clear its results are."""
    if not record.complete:
        return "Let the sweep finish: the command that started it continues it."
    if crashed := record.crashed():
        return f"Run the sweep again, to retry what crashed: {', '.join(crashed[:4])}."
    rows = [row.configuration for row in record.configurations.values()]
    if any(row.is_branch for row in rows) and not any("proposal" in row.reasons for row in rows):
        return "The branches diverged, so nothing could be fitted. Lower `lr`, or add `warmup` or `clip`."
    return ""


def _to_decide(gaps: list[Gap], seeds: int) -> str:
    if not gaps:
        return "Train other mixtures: put `mixture: simplex` in `space`, with `search: {method: mixture}`."
    if any(gap.low is None for gap in gaps):
        return "Hold out more validation scenes (`val`): so few cannot show the noise."
    if not all(gap.covers_seeds for gap in gaps):
        return "Repeat the finalists on fresh seeds: run the sweep again with --set search.confirm=2."
    gap = min(gaps, key=lambda gap: gap.behind)
    wanted = max(gap.behind, 1e-9) / ERRORS_TO_DECIDE
    if gap.scene_error < wanted * 0.9:
        more = math.ceil(seeds * gap.seed_error**2 / (wanted**2 - gap.scene_error**2))
        more = max(more, seeds + 2)
        return (
            f"Raise search.confirm. If the gap of {gap.behind:.2g} is real, about {more} seeds will show it."
        )
    factor = (gap.scene_error**2 + gap.seed_error**2) / wanted**2
    if factor > 100:
        return f"Nothing affordable: the gap is only {gap.behind:.2g}. Take any mixture in the range."
    return (
        f"More seeds alone would not. If the gap of {gap.behind:.2g} is real, it takes about "
        f"{max(2, math.ceil(factor))} times the validation scenes and seeds."
    )


def _sentence(answer: Recommendation, peers: Peers, runner_up: Gap | None) -> str:
    metric = peers.record.header.objective.metric
    unit = "dB" if metric == "psnr" else metric
    mixture = f"{':'.join(peers.sources)} at {answer.ratio}"
    if answer.trial is None:
        return f"Undecided: the fit favours {mixture}, which has not been trained in full."
    if runner_up is None:
        return f"Undecided: {mixture} is the only mixture that has finished."
    equal = answer.margins["equal"]
    over, lead = "equal weights", equal
    if lead is None or lead.ratio == answer.ratio:
        lead = _margin(peers.ratio(peers.rivals[0]), runner_up)
        over = f"the next best, {lead.ratio}"
        if peers.rivals[0] not in peers.numbers:
            over += ", whose other settings differ too"
    interval = "" if lead.low is None else f" (95% interval {lead.low:.2g} to {lead.high:.2g})"
    ahead = f"{lead.margin:.2g} {unit} ahead of {over}{interval}"
    if answer.decided:
        return f"Train on {mixture}: it is {ahead}, and clear of every other mixture tried."
    if answer.as_good:
        shown = (
            ", ".join(answer.as_good) if len(answer.as_good) <= 3 else f"{len(answer.as_good)} other mixtures"
        )
        return f"Undecided: {mixture} leads, {ahead}, but {shown} may be as good."
    doubt = "on one seed only" if not _doubt(peers.record) else "the search is not complete"
    return f"Undecided: {mixture} leads, {ahead}, but {doubt}."
