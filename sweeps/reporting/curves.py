"""Learning curves: each source's validation score during training, for the best configurations."""

import itertools
from dataclasses import dataclass
from statistics import fmean

from lightning_modules.jobs.schema import Means, mean_scores
from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.analysis.objective import pair_metric, sign
from sweeps.record.entries import Trial
from sweeps.record.record import Record
from sweeps.reporting.chart import Chart, Dot, Line
from sweeps.reporting.table import decimals, number

MAX_ROWS = 4
# The relative fall from a peak that gets a warning: 0.6 dB at 20 dB, over twice the usual seed noise.
MIN_FALL = 0.03


@dataclass
class Curves:
    rows: list[str]
    charts: list[Chart]
    warnings: list[str]


def learning_curves(record: Record, board: Leaderboard) -> Curves | None:
    """Return None if no configuration was validated more than once."""
    if not record.header.is_validated:
        return None
    candidates = ((row, _curve(record, row)) for row in board.rows if row.status != "branch")
    curves = list(itertools.islice(((row, curve) for row, curve in candidates if len(curve) > 1), MAX_ROWS))
    if not curves:
        return None
    metric = pair_metric(record.header)
    found, digits = Curves([row.trial for row, _ in curves], [], []), decimals(board, metric)
    stages = record.configurations[curves[0][0].number].configuration.settings.stages
    boundaries: list[float] = list(itertools.accumulate(stage.steps for stage in stages[:-1]))
    for source in curves[0][0].delivered:
        lines, dots = [], []
        for index, (row, curve) in enumerate(curves):
            points = [(step, means[source][metric]) for step, means in curve.items()]
            lines.append(Line(list(points), f"series{index}"))
            dots += [
                Dot(
                    step, score, f"tick series{index}", f"{row.trial}, step {step:,}: {number(score, digits)}"
                )
                for step, score in points
            ]
            if peak := _early_peak(record, row, points):
                warning = (
                    f"In {row.trial}, {source} peaked early: {number(peak[1], digits)} at step {peak[0]:,}, "
                    f"against {number(points[-1][1], digits)} at step {points[-1][0]:,}."
                )
                found.warnings.append(warning)
                dots.insert(0, Dot(*peak, "peak", warning, "peak"))
        hazy = f"hazy input: {number(board.hazy_metrics[source][metric], digits)}"
        found.charts.append(Chart(f"{metric} on {source}", "step", lines, dots, [], boundaries, hazy))
    return found


def _curve(record: Record, row: Row) -> dict[int, Means]:
    """The row's scores averaged over its seeds, at the steps that all of them have reached."""
    trials = (record.trials[row.number][seed] for seed in row.seeds)
    curves = [curve for trial in trials if (curve := _trial_curve(record, trial))]
    steps = sorted(set.intersection(*map(set, curves))) if curves else []
    metric = pair_metric(record.header)
    return {
        step: {name: {metric: fmean(each[step][name][metric] for each in curves)} for name in row.delivered}
        for step in steps
    }


def _trial_curve(record: Record, trial: Trial) -> dict[int, Means]:
    curve: dict[int, Means] = {}
    for job in trial.jobs:
        curve |= {step: update.means for step, update in record.curves[job].items() if update.means}
        if job in record.outcomes and record.outcomes[job].scores:
            curve[record.outcomes[job].step] = mean_scores([record.outcomes[job].scores])
    return curve


def _early_peak(record: Record, row: Row, points: list[tuple[int, float]]) -> tuple[int, float] | None:
    """The best point, if the score fell after it. Stages that trained another part are ignored."""
    stages, better = record.configurations[row.number].configuration.settings.stages, sign(record.header)
    earlier = itertools.dropwhile(lambda stage: stage.part == stages[-1].part, reversed(stages))
    start, last = sum(stage.steps for stage in earlier), points[-1]
    peak = max((point for point in points if point[0] > start), key=lambda p: better * p[1], default=last)
    return peak if abs(peak[1] - last[1]) > MIN_FALL * abs(last[1]) else None
