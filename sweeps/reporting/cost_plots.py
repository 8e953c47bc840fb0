"""The report's plots of quality against cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sweeps.analysis.costs import COSTS
from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.reporting.chart import Chart, Dot, Line, thinned
from sweeps.reporting.table import decimals, number

MAX_DOTS, MAX_LABELS = 300, 12
LOG_FROM = 10
"""Costs that differ by this factor get a logarithmic axis."""


@dataclass
class CostPlots:
    charts: dict[str, Chart]
    """One for each cost in which the ranked rows differ."""
    unmeasured: int
    """How many ranked rows have no recorded cost."""


def cost_plots(board: Leaderboard) -> CostPlots:
    ranked, charts = [row for row in board.rows if row.rank], {}
    for name in COSTS:
        rows = [row for row in ranked if getattr(row, name) is not None]
        if len({getattr(row, name) for row in rows}) > 1:
            charts[name] = _chart(board, name, rows)
    return CostPlots(charts, sum(row.parameters is None for row in ranked))


def _chart(board: Leaderboard, name: str, rows: Sequence[Row]) -> Chart:
    unit, sign = COSTS[name], 1 if board.higher_is_better else -1
    positive = [getattr(row, name) for row in rows if getattr(row, name)]
    is_log = max(positive) >= LOG_FROM * min(positive)
    digits = decimals(board, board.metric)

    def x(row: Row) -> float:
        # A logarithmic axis has no zero, so a model that costs nothing goes to the left of the others.
        cost = getattr(row, name) or (min(positive) / LOG_FROM if is_log else 0)
        return math.log10(cost / unit.size) if is_log else cost / unit.size

    front: list[Row] = []
    for row in sorted(rows, key=lambda row: (getattr(row, name), -sign * (row.score or 0))):
        if not front or sign * ((row.score or 0) - (front[-1].score or 0)) > 0:
            front.append(row)
    on_front = {row.number for row in front}
    shown = thinned(sorted(rows, key=lambda row: (row.rank != 1, row.number not in on_front)), MAX_DOTS)
    dots = [
        Dot(
            x(row),
            row.score or 0,
            "leader" if row.rank == 1 else "run",
            f"{row.trial}: {number(row.score, digits)} at {unit.text(getattr(row, name))} {unit.unit}",
            (row.trial + " (0)" * (not getattr(row, name))) * (place < MAX_LABELS),
        )
        for place, row in enumerate(shown)
    ]
    return Chart(
        f"{board.metric} against {name.replace('macs', 'MACs')}",
        f"{unit.label} ({unit.unit})",
        [Line([(x(row), row.score or 0) for row in front], "fit")],
        dots,
        is_log=is_log,
    )
