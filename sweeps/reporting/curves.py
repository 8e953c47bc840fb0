"""Learning curves: each source's validation score and the training loss, for the best configurations."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from lightning_modules.jobs.schema import LOSS, Means
from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.analysis.objective import pair_metric, sign, validated_sources
from sweeps.record.curves import trial_points, trial_validations
from sweeps.record.record import Record
from sweeps.reporting.chart import Chart, Dot, Line
from sweeps.reporting.table import decimals, number

MAX_ROWS = 4
MAX_PRUNED = 20
# The relative fall from a peak that gets a warning: 0.6 dB at 20 dB, over twice the usual seed noise.
MIN_FALL = 0.03


@dataclass
class Curves:
    key: list[tuple[str, str]]
    """The style and the name of each coloured line."""
    has_pruned: bool
    charts: list[Chart] = field(default_factory=list)
    loss: Chart | None = None
    warnings: list[str] = field(default_factory=list)


def learning_curves(record: Record, board: Leaderboard, leader: Row | None) -> Curves | None:
    """Return None if there is no loss curve and no second validation. Only `leader` gets the first colour."""
    if not record.header.is_validated:
        return None

    def with_curves(rows: Iterable[Row], least: int, most: int) -> list[tuple[Row, dict[int, Means]]]:
        curves = ((row, _curve(record, row)) for row in rows)
        # A branch is scored once more than a full run is, where its trunk ends.
        enough = ((row, curve) for row, curve in curves if len(curve) >= least + (row.number in branches))
        return list(itertools.islice(enough, most))

    # The first branch carries on with the trunk's own mixture, so it stands for the trunk.
    branches = [n for n, each in record.configurations.items() if each.configuration.is_branch]
    others = [
        row
        for row in board.rows
        if row is not leader and row.status != "pruned" and row.number not in branches[1:]
    ]
    # If no row was validated twice, the training loss may still be drawn.
    least = 2 if with_curves([*filter(None, [leader]), *others], 2, 1) else 1
    first, rest = with_curves([leader] if leader else [], least, 1), with_curves(others, least, MAX_ROWS - 1)
    if not (coloured := first + rest):
        return None
    pruned = with_curves((row for row in board.rows if row.status == "pruned"), 1, MAX_PRUNED)
    styles = [f"series{index}" for index in range(not first, len(rest) + 1)]
    names = [_name(row, row.number in branches) for row, _ in coloured]
    found, metric = (
        Curves(list(zip(styles, names, strict=True)), bool(pruned) and least > 1),
        pair_metric(record.header),
    )
    digits = decimals(board, metric)
    stages = record.configurations[coloured[0][0].number].configuration.settings.stages
    boundaries: list[float] = list(itertools.accumulate(stage.steps for stage in stages[:-1]))
    for source in validated_sources(record.header) if least > 1 else ():
        lines, dots = [], []
        for (row, curve), style in zip(coloured + pruned, styles + ["stopped"] * len(pruned), strict=True):
            points = [(step, means[source][metric]) for step, means in curve.items()]
            hints = [f"{row.trial}, step {step:,}: {number(score, digits)}" for step, score in points]
            lines.append(Line(list(points), style))
            if style == "stopped":
                dots.append(Dot(*points[-1], "pruned", f"{hints[-1]}, pruned"))
                continue
            dots += [Dot(*point, f"tick {style}", hint) for point, hint in zip(points, hints, strict=True)]
            if peak := _early_peak(record, row, points):
                warning = (
                    f"In {row.trial}, {source} peaked early: {number(peak[1], digits)} at step {peak[0]:,}, "
                    f"against {number(points[-1][1], digits)} at step {points[-1][0]:,}."
                )
                found.warnings.append(warning)
                dots.insert(0, Dot(*peak, "peak", warning, "peak"))
        hazy = f"hazy input: {number(board.hazy_metrics[source][metric], digits)}"
        found.charts.append(Chart(f"{metric} on {source}", "step", lines, dots, [], boundaries, hazy))
    found.loss = _training_loss(record, [row for row, _ in coloured], styles, boundaries)
    return found if found.charts or found.loss else None


def _name(row: Row, is_branch: bool) -> str:
    if is_branch:
        return f"{row.trial} (the trunk, and its branch on the same mixture)"
    return row.trial if row.rank else f"{row.trial} ({row.status.replace('_', ' ')})"


def _curve(record: Record, row: Row) -> dict[int, Means]:
    """The row's scores on the search's own seeds and scenes, averaged over the seeds that are furthest on."""
    trials = [
        each for each in record.trials[row.number].values() if each.purpose == "search" and not each.fold
    ]
    curves = [curve for trial in trials if (curve := trial_validations(record, trial))]
    last = max((step for curve in curves for step in curve), default=0)
    curves = [curve for curve in curves if last in curve]
    steps = sorted(set.intersection(*map(set, curves))) if curves else []
    metric, sources = pair_metric(record.header), validated_sources(record.header)
    return {
        step: {name: {metric: fmean(each[step][name][metric] for each in curves)} for name in sources}
        for step in steps
    }


def _training_loss(record: Record, rows: list[Row], styles: list[str], rules: list[float]) -> Chart | None:
    """Each row's loss on its first seed. Runs of older versions have no points."""
    lines = []
    for row, style in zip(rows, styles, strict=True):
        points = trial_points(record, next(iter(record.trials[row.number].values())))
        if losses := [(point.step, point.values[LOSS]) for point in points if LOSS in point.values]:
            lines.append(Line(list(losses), f"{style} thin"))
    caption = "first seed"
    return Chart("training loss", "step", lines, [], [], rules, caption) if lines else None


def _early_peak(record: Record, row: Row, points: list[tuple[int, float]]) -> tuple[int, float] | None:
    """The best point, if the score fell after it. Stages that trained another part are ignored."""
    stages, better = record.configurations[row.number].configuration.settings.stages, sign(record.header)
    earlier = itertools.dropwhile(lambda stage: stage.part == stages[-1].part, reversed(stages))
    start, last = sum(stage.steps for stage in earlier), points[-1]
    peak = max((point for point in points if point[0] > start), key=lambda p: better * p[1], default=last)
    return peak if abs(peak[1] - last[1]) > MIN_FALL * abs(last[1]) else None
