"""Recommends a mixture from a run's record, with its margins over the baselines and their uncertainty."""

import math
from collections.abc import Callable
from statistics import fmean

import numpy as np
from pydantic import BaseModel, Field

from lightning_modules.jobs.schema import Options, mean_scores
from sweeps.analysis.certainty import Gap, gaps_to_first
from sweeps.analysis.objective import describe_objective, is_detected, objective_value, pair_metric, sign
from sweeps.analysis.peers import Peers
from sweeps.analysis.response import Response, best_mixture, merit, shares_as_good
from sweeps.config.simplex import Floats, ratio_shares
from sweeps.record.record import Record

# A true gap of this many standard errors is found significant about four times in five.
ERRORS_TO_DECIDE = 3.5
NEAREST_TO_EQUAL = "nearest to equal"
"""The baseline for a table whose mixtures do not cover equal weights."""
# What each baseline is called, and what it is called once a simplex's bounds have moved it.
BASELINE_NAMES = {
    "equal": ("equal weights", "nearest allowed mixture"),
    "natural": ("natural weights", "nearest allowed to natural"),
    "best single": ("best single source", "best source within the bounds"),
    NEAREST_TO_EQUAL: ("nearest covered mixture",),
}


class Margin(BaseModel):
    """The lead over a baseline. For a mixture that was not trained, it is a prediction, with no interval."""

    ratio: str
    margin: float
    low: float | None = None
    high: float | None = None
    moved: bool = Field(default=False, exclude=True)
    """Whether the simplex's bounds exclude the baseline, so that the nearest allowed mixture replaced it."""


class SourceEffect(BaseModel):
    score: float
    gain: float | None
    """The gain over the `equal` baseline."""
    gives_up: float
    """The loss against the trained mixture that is best for this source."""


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
    """The leads over the baselines `equal`, `natural` and `best single`. None if one was not trained."""
    as_good: list[str] = []
    """The trained mixtures whose gap to the recommended one is within the noise."""
    range: dict[str, tuple[float, float]]
    """Each source's lowest and highest share over the mixtures that are as good."""
    sources: dict[str, SourceEffect] = {}
    to_decide: str = ""
    sweep_file: str | None = None
    notes: list[str] = []
    predicted: list[float] | None = None

    def baseline_name(self, key: str) -> str:
        """The name to show for the baseline that has this `key` in `margins`."""
        margin = self.margins.get(key)
        return BASELINE_NAMES[key][bool(margin and margin.moved)]


def recommend_run(record: Record, reweighted: bool = False) -> Recommendation:
    """Recommend a mixture from `record`. Set `reweighted` if the search optimised another objective."""
    peers = Peers(record, reweighted)
    header, leader, response = record.header, peers.numbers[0], peers.response()
    rivals, doubt = peers.rivals, _doubt(record)
    compared = list(dict.fromkeys([*peers.numbers, *rivals]))
    found = gaps_to_first(header, [peers.scores(n) for n in compared], peers.contenders)
    gaps = dict(zip(compared, found, strict=True))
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
            name: None if n is None else _margin(peers, n, gaps[n], name)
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
    """Recommend the fit's best mixture, for an objective that the search did not optimise."""
    ratio = peers.region.whole_ratio(best_mixture(value, peers.region))
    if ratio in map(peers.ratio, peers.numbers):
        return trained
    shares = ratio_shares(ratio)[None]
    margins = {
        name: None
        if n is None
        else _margin(peers, n, Gap(value(shares)[0] - value(peers.shares(n)[None])[0]), name)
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
        "to_decide": f"Train it and compare it with {trained.ratio}, the best trained mixture so far.",
    }
    return trained.model_copy(update=changes)


def _margin(peers: Peers, number: int, gap: Gap, baseline: str = "") -> Margin:
    moved = bool(baseline) and not peers.is_baseline(number, baseline)
    return Margin(ratio=peers.ratio(number), margin=gap.behind, low=gap.low, high=gap.high, moved=moved)


def _means(peers: Peers, number: int) -> list[float]:
    means = mean_scores(peers.scores(number).values())
    return [means[name][pair_metric(peers.record.header)] for name in peers.sources]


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
    """What the user must do to complete the search, or "" if it is complete."""
    if not record.complete:
        return "Let the sweep finish. To continue it, repeat the command that started it."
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
        return "Hold out more validation scenes (`val`). There are too few to estimate the noise."
    if not all(gap.covers_seeds for gap in gaps):
        return "Repeat the finalists on fresh seeds: run the sweep again with --set search.confirm=2."
    gap = min(gaps, key=lambda gap: gap.behind)
    wanted = max(gap.behind, 1e-9) / ERRORS_TO_DECIDE
    if gap.scene_error < wanted * 0.9:
        more = math.ceil(seeds * gap.seed_error**2 / (wanted**2 - gap.scene_error**2))
        more = max(more, seeds + 2)
        return f"Raise search.confirm. A true gap of {gap.behind:.2g} needs about {more} seeds to show."
    factor = (gap.scene_error**2 + gap.seed_error**2) / wanted**2
    if factor > 100:
        return f"The gap of {gap.behind:.2g} would cost too much to resolve. Use any mixture in the range."
    return (
        f"More seeds alone will not decide it. A true gap of {gap.behind:.2g} needs about "
        f"{max(2, math.ceil(factor))} times as many validation scenes and seeds."
    )


def _sentence(answer: Recommendation, peers: Peers, runner_up: Gap | None) -> str:
    metric = peers.record.header.objective.metric
    unit = "dB" if metric == "psnr" else metric
    mixture = f"{':'.join(peers.sources)} at {answer.ratio}"
    if answer.trial is None:
        return f"Undecided: the fit favours {mixture}, which has not been trained in full."
    if runner_up is None:
        return f"Undecided: {mixture} is the only mixture that has finished."
    over, lead = "equal weights", answer.margins["equal"]
    if lead is not None and lead.moved:
        over = f"the most even mixture that the bounds allow, {lead.ratio}"
    if lead is None or lead.ratio == answer.ratio:
        lead = _margin(peers, peers.rivals[0], runner_up)
        over = f"the next best, {lead.ratio}"
        if peers.rivals[0] not in peers.numbers:
            over += ", whose other settings differ too"
    interval = "" if lead.low is None else f" (95% interval {lead.low:.2g} to {lead.high:.2g})"
    ahead = f"{lead.margin:.2g} {unit} ahead of {over}{interval}"
    if answer.decided:
        return f"Train on {mixture}: it is {ahead}, and significantly better than every other mixture tried."
    if answer.as_good:
        shown = (
            ", ".join(answer.as_good) if len(answer.as_good) <= 3 else f"{len(answer.as_good)} other mixtures"
        )
        return f"Undecided: {mixture} leads, {ahead}, but {shown} may be as good."
    doubt = "the search is not complete" if _doubt(peers.record) else "on one seed only"
    return f"Undecided: {mixture} leads, {ahead}, but {doubt}."
