"""A run's rows, best first."""

from statistics import fmean

from pydantic import BaseModel

from lightning_modules.settings import Means, Options, mean_scores
from sweeps.analysis.certainty import RISK, Gap, gaps_to_first
from sweeps.analysis.objective import describe_objective, objective_value, sign
from sweeps.record.entries import Header
from sweeps.record.record import Record


class Row(BaseModel):
    trial: str
    status: str
    params: Options
    score: float | None
    """The objective, averaged over the seeds. Only finished rows have one."""
    gap: Gap | None = None
    finalist: bool
    """Whether it was repeated on fresh seeds."""
    test: Means
    """On the test split, which chooses nothing. Empty unless it was scored there."""
    metrics: Means
    delivered: dict[str, int]
    """One seed's crops of each source, counted at the model's input."""
    seeds: list[int]
    steps: int
    seconds: float
    """Spent on all its seeds and stages, shared ones included."""
    protocol: str
    checkpoint: str | None
    message: str


class Leaderboard(BaseModel):
    name: str
    folder: str
    objective: str
    metric: str
    rows: list[Row]
    protocol: str
    hazy_score: float
    hazy_metrics: Means
    decided: bool
    verdict: str


def rank(record: Record) -> Leaderboard:
    header = record.header
    rows = {number: _row(record, number) for number in record.rows}
    finished = [number for number, row in rows.items() if row.score is not None]
    # Finalists have been run on more seeds than the rest, so they are ranked among themselves.
    finished.sort(key=lambda number: (not rows[number].finalist, -sign(header) * (rows[number].score or 0)))
    if len(finished) > 1:
        scores = [{seed: each.scores for seed, each in record.ranked_results(n).items()} for n in finished]
        for number, gap in zip(finished[1:], gaps_to_first(header, scores)[1:], strict=True):
            rows[number].gap = gap
    ranked = [rows.pop(number) for number in finished]
    decided, verdict = _verdict(ranked, unfinished=not record.complete)
    return Leaderboard(
        name=header.name,
        folder=str(record.folder),
        objective=describe_objective(header),
        metric=header.objective.metric,
        rows=[*ranked, *rows.values()],
        protocol=describe_protocol(header),
        hazy_score=objective_value(header, header.hazy),
        hazy_metrics=mean_scores([header.hazy]),
        decided=decided,
        verdict=verdict,
    )


def describe_protocol(header: Header) -> str:
    conventions = "; ".join(
        f"{name}: {metric.convention}" for name, metric in header.protocol.metrics.items()
    )
    size = f"shrunk to {header.protocol.resize} pixels" if header.protocol.resize else "at full size"
    return f"whole images {size}; {conventions}"


def _row(record: Record, number: int) -> Row:
    configuration = record.rows[number].configuration
    trials, results = record.trials[number], record.ranked_results(number)
    status, stages = record.status(number), configuration.settings.stages
    status = "branch" if status == "finished" and configuration.origin == "branch" else status
    finished = status == "finished"
    delivered = next((result.delivered for result in results.values()), {})
    jobs = {job for trial in trials.values() for job in trial.jobs}
    weights = "last checkpoint, EMA weights" if stages and stages[-1].ema else "last checkpoint"
    return Row(
        trial=record.rows[number].label,
        status="waiting" if status == "held" else status,
        params=configuration.params,
        score=fmean(objective_value(record.header, each.scores) for each in results.values())
        if finished
        else None,
        finalist=finished and number in record.finalists.numbers,
        test=mean_scores(each.scores for each in record.test_results(number).values()),
        metrics=mean_scores(result.scores for result in results.values())
        if finished or status == "branch"
        else {},
        delivered={
            name: delivered.get(name, 0)
            for name, source in record.header.sources.items()
            if source.role == "train"
        },
        seeds=list(results or trials),
        steps=configuration.settings.steps,
        seconds=sum(record.outcomes[job].seconds for job in jobs if job in record.outcomes),
        protocol=f"{weights}; {describe_protocol(record.header)}",
        checkpoint=str(record.checkpoint(next(iter(trials.values())))) if finished else None,
        message=next((result.message for result in results.values() if result.message), ""),
    )


def _verdict(ranked: list[Row], unfinished: bool) -> tuple[bool, str]:
    if len(ranked) < 2:
        return False, "There is nothing to compare: fewer than two configurations have finished."
    leader, gaps = ranked[0].trial, {row.trial: row.gap for row in ranked[1:] if row.gap}
    if unfinished:
        return False, f"{leader} leads so far, but trials are still to finish."
    if any(gap.low is None for gap in gaps.values()):
        return (
            False,
            f"No winner: {leader} leads, but one validation scene in a source cannot show the noise.",
        )
    if tied := [name for name, gap in gaps.items() if not gap.is_clear]:
        others = ", ".join(tied) if len(tied) <= 4 else f"{len(tied)} others"
        return False, f"No winner: {leader} leads, but is inside the noise of {others}."
    gap = gaps[ranked[1].trial]
    if not gap.covers_seeds:
        return (
            False,
            f"No winner yet: {leader} leads on these images, but on one seed. Add --set search.confirm=2.",
        )
    interval = f"{1 - RISK:.0%} interval {gap.low:.3g} to {gap.high:.3g}"
    return (
        True,
        f"{leader} wins, {gap.behind:.3g} ahead of {ranked[1].trial} ({interval}, over scenes and seeds).",
    )
