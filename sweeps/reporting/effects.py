"""Which settings mattered: the mean score at each value of a setting, over the finished rows."""

import bisect
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, quantiles
from typing import Any

from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.common.text import setting

MAX_VALUES = 8
MAX_SETTINGS = 9
BINS = 5


@dataclass
class Level:
    name: str
    score: float
    rows: int


@dataclass
class Effect:
    path: str
    levels: list[Level]
    best: Level
    spread: float
    """The difference in score between the setting's best and worst values."""


def setting_effects(board: Leaderboard) -> list[Effect]:
    """Each setting's effect on the score, largest first."""
    rows, direction = [row for row in board.rows if row.rank], 1 if board.higher_is_better else -1
    effects = []
    for path in dict.fromkeys(path for row in rows for path in row.params):
        levels = [
            Level(name, fmean(row.score or 0 for row in members), len(members))
            for name, members in _groups(rows, path).items()
        ]
        best_first = sorted(levels, key=lambda level: -direction * level.score)
        if len(levels) > MAX_VALUES:
            levels = [*best_first[: MAX_VALUES - 1], best_first[-1]]
        if len(levels) > 1:
            effects.append(
                Effect(path, levels, best_first[0], abs(best_first[0].score - best_first[-1].score))
            )
    return sorted(effects, key=lambda effect: -effect.spread)[:MAX_SETTINGS]


def _groups(rows: list[Row], path: str) -> dict[str, list[Row]]:
    """Group rows by a setting. With many values, bin numbers by quantile and mixtures by main source."""
    groups: dict[str, list[Row]] = defaultdict(list)
    setting_it = [row for row in rows if path in row.params]
    values: list[Any] = [row.params[path] for row in setting_it]
    are_many = len(set(map(str, values))) > MAX_VALUES
    if all(type(value) in (int, float) for value in values):
        setting_it.sort(key=lambda row: row.params[path])
        edges = [min(values), *quantiles(values, n=BINS, method="inclusive"), max(values)] if are_many else []
        names = [f"{low:.3g} to {high:.3g}" for low, high in pairwise(edges)]
        for row in setting_it:
            value = row.params[path]
            groups[names[bisect.bisect(edges[1:-1], value)] if edges else setting(value)].append(row)
    else:
        for row in setting_it:
            is_grouped = are_many and path == "mixture"
            groups[_leaning(row.delivered) if is_grouped else setting(row.params[path])].append(row)
    # An untrained model has no training settings, so it does not belong under "not set".
    if unset := [row for row in rows if path not in row.params and row.steps]:
        groups["not set"] = unset
    return groups


def _leaning(crops: dict[str, int]) -> str:
    """Name a mixture's main source: one whose share is over halfway from an equal share to 100%."""
    largest = max(crops, key=crops.__getitem__)
    leans = crops[largest] > sum(crops.values()) * (1 + 1 / len(crops)) / 2
    return f"mostly {largest}" if leans else "more even"
