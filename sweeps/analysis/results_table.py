"""Mixtures and scores from a CSV that someone already has: a W&B export, or a spreadsheet."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from data_shards.csv_rows import read_rows
from data_shards.errors import InputError
from sweeps.config.simplex import Floats

MOST_SOURCES = 100
MOST_ROWS = 100_000
_MISSING = {"", "-", "nan", "na", "n/a", "#n/a", "null", "none", "inf", "-inf", "infinity", "-infinity"}
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean|median|min|max):?", re.IGNORECASE)


@dataclass
class ResultsTable:
    sources: list[str]
    mixtures: Floats
    """Rows x sources, each row summing to one."""
    scores: Floats
    """Each row's mean over the score columns."""
    notes: list[str] = field(default_factory=list)


def read_results(path: Path, weights: str, scores: str | None = None) -> ResultsTable:
    """`weights` and `scores` are patterns such as `w_*`, or several with commas between."""
    rows = read_rows(path)
    if len(rows) > MOST_ROWS:
        raise InputError(f"{path} has over {MOST_ROWS:,} rows, which is the limit. Keep a sample of them.")
    start = next((index for index, (_, cells) in enumerate(rows) if len(_matching(cells, weights)) > 1), None)
    if start is None:
        titles = max((cells for _, cells in rows[:10]), key=len, default=[])
        raise InputError(
            f"fewer than two columns of {path} match --weights '{weights}'. It has: {_some(titles)}."
        )
    where, titles = rows[start]
    weight_columns, score_columns = _matching(titles, weights), _matching(titles, scores or "")
    _check_columns(where, titles, weight_columns, score_columns, scores)
    mixtures, means, unscored, summaries = [], [], 0, 0
    for where, cells in rows[start + 1 :]:
        if len(cells) > len(titles) and any(cells[len(titles) :]):
            raise InputError(
                f"{where} has more cells than there are titles. Quote any cell that holds the separator."
            )
        cells = cells + [""] * (len(titles) - len(cells))
        # A title repeated on each page, a note below the table, or a row of totals.
        if (
            cells == titles
            or (sum(map(bool, cells)) == 1 and not any(cells[i][:1].isdigit() for i in weight_columns))
            or _SUMMARY.fullmatch(next(filter(None, cells)))
        ):
            summaries += 1
            continue
        values = [_number(cells[index], where, titles[index]) for index in score_columns]
        if any(map(math.isnan, values)):
            unscored += 1
            continue
        mixtures.append(
            _shares([_number(cells[index], where, titles[index]) for index in weight_columns], where)
        )
        means.append(float(np.mean(values)) if values else math.nan)
    notes = [f"Left out {unscored} row(s) that lack a score."] * bool(unscored)
    notes += [f"Left out {summaries} row(s) of totals, titles or notes."] * bool(summaries)
    sources = [titles[index] for index in weight_columns]
    return ResultsTable(sources, np.array(mixtures).reshape(-1, len(sources)), np.array(means), notes)


def _matching(titles: list[str], patterns: str) -> list[int]:
    wanted = [pattern.strip().casefold() for pattern in patterns.split(",")]
    return [
        index
        for index, title in enumerate(titles)
        if title and any(title.casefold() == each or fnmatchcase(title.casefold(), each) for each in wanted)
    ]


def _check_columns(
    where: str, titles: list[str], weights: list[int], scores: list[int], pattern: str | None
) -> None:
    if pattern is not None and not scores:
        raise InputError(f"{where}: no column matches --scores '{pattern}'. It has: {_some(titles)}.")
    if both := set(weights) & set(scores):
        raise InputError(
            f"{where}: {titles[min(both)]} matches both --weights and --scores. Narrow one of them."
        )
    used = [titles[index].casefold() for index in weights + scores]
    if len(weights) > MOST_SOURCES:
        raise InputError(f"{where}: over {MOST_SOURCES} columns match --weights, which is the limit.")
    if repeated := [title for title, count in Counter(used).items() if count > 1]:
        raise InputError(f"{where}: two columns are named {repeated[0]}. Rename or remove one.")


def _number(cell: str, where: str, title: str) -> float:
    """NaN for a cell that holds no result."""
    text = cell.replace("\N{MINUS SIGN}", "-").removesuffix("%").strip()
    if text.casefold() in _MISSING:
        return math.nan
    try:
        # Weights and scores stay far below a thousand, so a comma is a decimal mark.
        number = float(text.replace(",", "."))
    except ValueError:
        raise InputError(
            f"{where}: {title} is '{cell:.40}', which is not a number. Give one number a cell."
        ) from None
    return number / (100 if cell.endswith("%") else 1) if math.isfinite(number) else math.nan


def _shares(weights: list[float], where: str) -> Floats:
    shares = np.nan_to_num(weights)
    if np.isnan(weights).any() and not np.isclose(shares.sum(), [1, 100], rtol=0.01).any():
        raise InputError(f"{where}: a weight is missing. Write 0 for a source that was left out.")
    if (shares < 0).any() or not shares.any():
        raise InputError(f"{where}: the weights must be 0 or more, and not all 0. Correct or remove the row.")
    return np.asarray(shares / shares.sum())


def _some(titles: list[str]) -> str:
    return ", ".join(title[:40] for title in titles[:30]) + (", ..." if len(titles) > 30 else "") or "nothing"
