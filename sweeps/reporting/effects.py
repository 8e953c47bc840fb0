"""Which settings mattered: score against each setting's value, with pruned and diverged trials marked."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.analysis.objective import sign
from sweeps.common.text import setting
from sweeps.record.record import Record
from sweeps.reporting.chart import Chart, Dot, Scale
from sweeps.reporting.importance import Values, clear_effects, importances
from sweeps.reporting.table import decimals, number

MAX_VALUES = 8
MAX_SETTINGS = 9
MAX_DOTS = 400
MIN_LOG_SPAN = 30
"""A list of values that span this factor gets a logarithmic axis. A range says which axis it has."""


class _Point(NamedTuple):
    row: Row
    dot: Dot
    """Its `y` is the score, and its `x` is not set."""


@dataclass
class Level:
    name: str
    dots: list[Dot]
    best: float | None
    """The best score of the finished configurations with this value."""


@dataclass
class Effect:
    path: str
    matters: bool
    """False if these trials cannot tell."""
    importance: float | None
    chart: Chart | None = None
    """For a setting with three or more numbers. Any other has `levels`."""
    levels: list[Level] = field(default_factory=list)


@dataclass
class Effects:
    settings: list[Effect]
    scale: Scale
    """For the scores in `levels`."""
    styles: set[str]
    is_sample: bool


def setting_effects(record: Record, board: Leaderboard) -> Effects | None:
    """Each varied setting's effect on the score, largest first. None if no setting varied."""
    points, direction = _points(record, board), sign(record.header)
    rows = [point.row for point in points]
    paths = dict.fromkeys(path for row in rows for path in row.params)
    varied = {path: values for path in paths if len(set(values := _values(record, rows, path))) > 1}
    if not varied:
        return None
    scores = np.array([point.dot.y for point in points])
    clear = clear_effects(varied, scores) | _settled_by_gaps(rows)
    # Importances always add up to one, so without a clear effect they would only divide up the noise.
    shares = importances(varied, scores) if clear else {}
    shown = [0, *range(1, len(points), math.ceil(len(points) / MAX_DOTS))]
    effects = []
    for path in sorted(varied, key=lambda path: (path not in clear, -shares.get(path, 0)))[:MAX_SETTINGS]:
        effects.append(effect := Effect(path, path in clear, shares.get(path)))
        values = varied[path]
        if isinstance(values[0], str):
            effect.levels = _levels(points, list(map(str, values)), set(shown), direction)
        else:
            dots = [replace(points[index].dot, x=float(values[index])) for index in shown]
            is_log = _is_logarithmic(record, path, [row.params[path] for row in rows])
            effect.chart = Chart(path, path + ", on a log scale" * is_log, [], dots, is_log=is_log)
    styles = {point.dot.style for point in points}
    return Effects(effects, Scale.around(scores.tolist()), styles, len(shown) < len(points))


def _points(record: Record, board: Leaderboard) -> list[_Point]:
    """The trained configurations that finished, best first, and then those that were pruned or diverged."""
    # A mixture search chose its answer from branches, which are not among these rows.
    rows = [
        row
        for row in board.rows
        if row.steps and record.configurations[row.number].configuration.origin not in ("branch", "mixture")
    ]
    digits, final = decimals(board, board.metric), {row.number: row.score or 0 for row in rows if row.rank}
    if not final:
        return []
    # A pruned trial is behind partly because it trained less, so it is credited with what the others gained.
    later_gain = {
        step: fmean(gains)
        for step, decisions in record.decisions.items()
        if (gains := [final[n] - each.score for n, each in decisions.items() if n in final])
    }
    pruned = {n: each for step in later_gain for n, each in record.decisions[step].items() if not each.passed}
    points = []

    def add(row: Row, score: float, style: str, result: str) -> None:
        values = ", ".join(f"{path} {setting(value)}" for path, value in row.params.items())
        points.append(_Point(row, Dot(0, score, style, f"{row.trial} ({values}): {result}")))

    for row in rows:
        if row.rank:
            add(row, final[row.number], "leader" if row.rank == 1 else "run", number(row.score, digits))
        elif row.status == "pruned" and (stop := pruned.get(row.number)):
            result = f"pruned at step {stop.step:,}, with {number(stop.score, digits)}"
            add(row, stop.score + later_gain[stop.step], "pruned", result)
    around = Scale.around(point.dot.y for point in points)
    for row in rows:
        if row.status == "diverged":
            add(row, around.low if board.higher_is_better else around.high, "diverged", "diverged")
    return points


def _settled_by_gaps(rows: list[Row]) -> set[str]:
    """Each setting that is the only difference between the leader and a row that it clearly beats."""
    settled, leader = set(), rows[0]
    for row in rows[1:] if leader.rank == 1 else ():
        changed = [p for p in leader.params | row.params if leader.params.get(p) != row.params.get(p)]
        if len(changed) == 1 and row.gap and row.gap.is_clear and row.gap.covers_seeds:
            settled.add(changed[0])
    return settled


def _values(record: Record, rows: list[Row], path: str) -> Values:
    values: list[Any] = [row.params.get(path, "not set") for row in rows]
    names = list(map(setting, values))
    if len(set(names)) > 2 and all(type(value) in (int, float) for value in values):
        return list(map(math.log10 if _is_logarithmic(record, path, values) else float, values))
    if path == "mixture" and len(set(names)) > MAX_VALUES:
        return [_leaning(row.delivered) for row in rows]
    return names


def _is_logarithmic(record: Record, path: str, values: list[float]) -> bool:
    dimension = record.header.sweep.get("space", {}).get(path)
    if isinstance(dimension, dict):
        return bool(dimension.get("log")) and min(values) > 0
    return 0 < MIN_LOG_SPAN * min(values) <= max(values)


def _levels(points: list[_Point], names: list[str], shown: set[int], direction: int) -> list[Level]:
    """The values, best first. If there are many, those in the middle are left out."""
    members: dict[str, list[int]] = defaultdict(list)
    for index in sorted(range(len(points)), key=lambda index: -direction * points[index].dot.y):
        members[names[index]].append(index)
    levels = [
        Level(
            name,
            [points[index].dot for index in indices if index in shown or index == indices[0]],
            next((points[index].row.score for index in indices if points[index].row.rank), None),
        )
        for name, indices in members.items()
    ]
    return levels if len(levels) <= MAX_VALUES else [*levels[: MAX_VALUES - 1], levels[-1]]


def _leaning(crops: dict[str, int]) -> str:
    """Name a mixture's main source: one whose share is over halfway from an equal share to 100%."""
    largest = max(crops, key=crops.__getitem__)
    leans = crops[largest] > sum(crops.values()) * (1 + 1 / len(crops)) / 2
    return f"mostly {largest}" if leans else "more even"
