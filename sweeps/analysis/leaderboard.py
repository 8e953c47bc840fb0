"""The leaderboard: one row for each configuration of one or more runs, best first."""

from collections.abc import Collection
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, Field

from lightning_modules.jobs.detection_task import DETECTION
from lightning_modules.jobs.schema import ImageScores, Means, Options, Tiles, describe_size
from sweeps.analysis.advice import advice
from sweeps.analysis.agreement import Agreement, agreement, describe_agreement, harm_warning
from sweeps.analysis.certainty import Gap, at_risk
from sweeps.analysis.comparability import common_header
from sweeps.analysis.contenders import Contender, gaps, line_up, rivals
from sweeps.analysis.costs import COSTS, comparable_costs
from sweeps.analysis.differences import differing_settings
from sweeps.analysis.means import Split, hazy_scores, shared_means, whole_sources
from sweeps.analysis.objective import (
    describe_objective,
    is_detected,
    objective_value,
    sign,
    training_sources,
    validated_sources,
)
from sweeps.analysis.verdict import verdict
from sweeps.common.paths import CHECKPOINTS_NAME
from sweeps.common.text import setting
from sweeps.config.simplex import Floats
from sweeps.record.entries import Header
from sweeps.record.record import CRASHED, Record

if TYPE_CHECKING:
    from pandas import DataFrame

_PLAIN_FIELDS = ("rank", "trial", "status", "split", "score", "validation_score", "test_score")
_MORE_FIELDS = ("tied", "finalist", "pareto", "steps", "seconds", "searched_after_test", "run", "protocol")


class Row(BaseModel):
    trial: str
    status: str
    params: Options
    """What the sweep set and, across sweeps, every setting in which the rows differ."""
    rank: int | None = None
    """The rank by validation score, whatever `split` is. Only finished configurations have one."""
    tied: bool = False
    """Whether its gap to the leader is within the noise. The leader is tied if any other row is."""
    split: Split
    """The split that `score` and `metrics` were measured on."""
    score: float | None
    """The objective, averaged over the seeds. Scores on other folds are first moved to fold 0's level."""
    metrics: Means
    validation_score: float | None
    gap: Gap | None = None
    """The validation gap to the leader, on the seeds that the two share."""
    pareto: bool = False
    """Whether it is on the Pareto front of the training sources' validation scores."""
    finalist: bool
    """Whether it was repeated on fresh seeds."""
    test: Means
    """The metrics on the test split, if it was scored there. They never affect the ranking."""
    test_score: float | None
    searched_after_test: bool
    """Whether trials were added to its run after the test split had been scored."""
    delivered: dict[str, int]
    """The number of crops of each source that the model received in one trial."""
    seeds: list[int]
    """The seeds that `score` averages or, if it has no score yet, the planned seeds that did not crash."""
    steps: int
    seconds: float
    """The time spent on all its seeds and stages, including stages shared with other configurations."""
    parameters: int | None = None
    """This, `macs` and `latency` are None until they have been measured."""
    macs: int | None = None
    """The multiply-accumulates for one image of 256 x 256 pixels."""
    latency: float | None = None
    """The seconds for such an image, on `latency_device`."""
    latency_device: str | None = None
    protocol: str
    run: str
    number: int = Field(exclude=True)
    """The configuration's number in its run's record."""
    checkpoint: str | None
    message: str

    def flat(self) -> dict[str, object]:
        """The row as the columns of a CSV file or a data frame."""
        gap = {
            f"behind{end}": self.gap and getattr(self.gap, end[1:] or "behind")
            for end in ("", "_low", "_high")
        }
        return {
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            **gap,
            **{
                f"params.{path}": value if isinstance(value, int | float) else setting(value)
                for path, value in self.params.items()
            },
            **flat_means(self.metrics),
            **{f"delivered.{source}": crops for source, crops in self.delivered.items()},
            **{name: cost for name in COSTS if (cost := getattr(self, name)) is not None},
            "seeds": len(self.seeds),
            **{name: getattr(self, name) for name in _MORE_FIELDS},
        }


class Leaderboard(BaseModel):
    name: str
    folder: str
    objective: str
    metric: str
    higher_is_better: bool
    split: Split
    rows: list[Row]
    differing: list[str] | None = None
    """Across sweeps, the `params` in which the rows differ."""
    asked: list[str] = []
    """The further metrics and the costs that were asked for."""
    lower_is_better: list[str] = []
    """The metrics of which that is true."""
    protocol: str
    hazy_score: float | None
    hazy_metrics: Means
    decided: bool
    """Whether one row beats all the others."""
    verdict: str
    at_risk: float | None = None
    """A 95% bound on how far the leader is behind the best ranked row. None if that cannot be known."""
    advice: str = ""
    """What more runs would buy, with the command and its cost. Empty if `at_risk` is within the tolerance."""
    warning: str = ""
    """The start of `verdict`, if a no-reference objective's leader has a lower PSNR than the hazy input."""
    agreement: dict[str, Agreement] = {}
    """How a no-reference objective agreed with PSNR on each paired source."""
    crashed: list[str] = []
    """The configurations with a trial that failed or ran out of memory. Any leaves the sweep incomplete."""

    def to_dataframe(self) -> "DataFrame":
        """One row per configuration, best first, with the columns of the CSV export and `checkpoint`."""
        import pandas as pd  # It takes a while to import.

        rows = [row.flat() | {"checkpoint": row.checkpoint} for row in self.rows]
        frame = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["rank", "trial", "status", "score"])
        return frame.astype({"rank": "Int64", "score": float})


def flat_means(means: dict[str, dict[str, float]]) -> dict[str, object]:
    return {f"{source}.{name}": value for source, metrics in means.items() for name, value in metrics.items()}


def rank(*records: Record, split: Split = "val") -> Leaderboard:
    """Rank the configurations in `records` by validation score, and show their recorded `split` scores."""
    header = common_header(records)
    ranked, others = line_up(records)
    protocol, behind = describe_protocol(header, records[0].tiles), gaps(header, ranked)
    rows = [_row(header, each, protocol) for each in (*ranked, *others)]
    _place(header, rows[: len(ranked)], behind)
    costs = comparable_costs([*ranked, *others])
    for row, cost in zip(rows, costs, strict=True):
        if cost:
            row.parameters, row.macs = cost.parameters, cost.macs
            row.latency, row.latency_device = cost.latency, cost.device
    differing = differing_settings(header, [*ranked, *others]) if len(records) > 1 else None
    for path, values in (differing or {}).items():
        for row, value in zip(rows, values, strict=True):
            own = {name: each for name, each in row.params.items() if name != path}
            row.params = own if value is None else own | {path: value}
    hazy = [header.hazy]
    warning = (
        harm_warning(header, rows[0].trial, rows[0].metrics, shared_means(header, hazy)) if ranked else ""
    )
    agreed = agreement(*records)
    if split == "test":
        _show_test(header, rows)
    hazy = [hazy_scores(header, records, split)]
    crashed = [label for each in records for label in each.crashed()]
    unfinished = not all(each.complete for each in records)
    risk, next_step = None, ""
    if len(ranked) > 1 and not (unfinished or crashed):
        risk, next_step = at_risk([gap for _, gap in rivals(ranked, behind)]), advice(ranked, behind)
    decided, sentence = verdict(ranked, others, behind, unfinished, crashed, risk, next_step)
    return Leaderboard(
        name=", ".join(dict.fromkeys(each.header.name for each in records)),
        folder=str(records[0].folder),
        objective=describe_objective(header),
        metric=header.objective.metric,
        higher_is_better=sign(header) > 0,
        split=split,
        rows=rows,
        differing=None if differing is None else list(differing),
        lower_is_better=[name for name, each in header.protocol.metrics.items() if not each.higher_is_better],
        protocol=protocol,
        hazy_score=_objective(header, hazy),
        hazy_metrics=shared_means(header, hazy),
        decided=decided,
        verdict=" ".join(filter(None, [warning, sentence, describe_agreement(header, agreed)])),
        warning=warning,
        agreement=agreed,
        at_risk=risk,
        advice=next_step,
        crashed=crashed,
    )


def describe_protocol(header: Header, tiles: Tiles) -> str:
    conventions = "; ".join(
        f"{name}: {metric.convention}" for name, metric in header.protocol.metrics.items()
    )
    if header.protocol.detection:
        conventions += f"; detection: {header.protocol.detection.convention}"
    return f"{describe_size(header.protocol.resize, tiles)}; {conventions}"


def _row(header: Header, contender: Contender, protocol: str) -> Row:
    record, settings = contender.record, contender.configuration.settings
    trials, results = record.trials[contender.number], contender.results.values()
    tests = [outcome.scores for outcome in contender.tests.values()]
    delivered = next((result.delivered for result in results), {})
    weights = (
        "last checkpoint, EMA weights" if settings.stages and settings.stages[-1].ema else "last checkpoint"
    )
    finished = contender.status == "finished"
    seeds = list(contender.results or trials)
    if not finished:
        seeds = [seed for seed in seeds if record.trial_status(trials[seed]) not in CRASHED]
    crashes = (record.outcomes[record.current_job(trial)] for trial in record.crashes(contender.number))
    checkpoint = f"{record.folder}/{CHECKPOINTS_NAME}/{trials[seeds[0]].jobs[-1]}.pt" if finished else None
    return Row(
        trial=contender.label,
        status=contender.status,
        params=contender.configuration.params,
        split="val",
        score=contender.score,
        metrics=shared_means(header, list(contender.scores.values())),
        validation_score=contender.score,
        finalist=contender.finalist,
        test=shared_means(header, tests),
        test_score=_objective(header, tests),
        searched_after_test=record.searched_after_test,
        delivered={name: delivered.get(name, 0) for name in training_sources(header)},
        seeds=seeds,
        steps=settings.steps,
        seconds=sum(contender.jobs.values()),
        protocol=f"{weights}; {protocol}",
        run=str(record.folder),
        number=contender.number,
        checkpoint=checkpoint,
        message=next((result.message for result in (*results, *crashes) if result.message), ""),
    )


def _show_test(header: Header, rows: list[Row]) -> None:
    """Put test scores in the rows. `role: test` sources count as test."""
    whole = whole_sources(header)
    for row in rows:
        kept = {name: row.metrics[name] for name in whole if row.checkpoint}
        row.split, row.score, row.metrics = "test", row.test_score, row.test | kept


def _place(header: Header, ranked: list[Row], behind: list[Gap]) -> None:
    if not ranked:
        return
    sources = [DETECTION] if is_detected(header) else validated_sources(header)
    metric = header.objective.metric
    front = pareto_front(
        sign(header) * np.array([[row.metrics[name][metric] for name in sources] for row in ranked])
    )
    for place, (row, gap) in enumerate(zip(ranked, behind, strict=True)):
        row.rank, row.pareto = place + 1, place in front
        if place:
            row.gap, row.tied = gap, gap.behind == 0 if gap.low is None else not gap.is_clear
    ranked[0].tied = any(row.tied for row in ranked)


def pareto_front(scores: Floats) -> set[int]:
    """The rows that no other row dominates, in a rows x sources array where higher is better."""
    # Whatever dominates a row has a higher sum, so the first row left is always on the front.
    left, front = np.argsort(-scores.sum(1), kind="stable"), set()
    while len(left):
        front.add(int(left[0]))
        best, rest = scores[left[0]], scores[left[1:]]
        left = left[1:][(rest > best).any(1) | (rest == best).all(1)]
    return front


def _objective(header: Header, repeats: Collection[ImageScores]) -> float | None:
    """The objective averaged over seeds, or None if one of its sources lacks this split."""
    try:
        return fmean([objective_value(header, each) for each in repeats]) if repeats else None
    except KeyError:
        return None
