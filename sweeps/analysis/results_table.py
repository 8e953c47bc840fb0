"""Reads mixtures and scores from a CSV file exported by Optuna, W&B, Ray or a spreadsheet."""

import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from data_shards.common.csv_rows import Row, has_more_rows, read_rows
from data_shards.errors import InputError
from sweeps.analysis.table_numbers import Numbers, has_number, settle_separators
from sweeps.analysis.table_states import finished_rows
from sweeps.config.simplex import Floats

MAX_SOURCES = 100
MAX_ROWS = 100_000
# The limit on rows that are headers, notes or totals.
_MAX_OTHER_ROWS = 5000
_DELIVERED = "delivered.*"
_RATIO = re.compile(r"[\d.,% ]+(:[\d.,% ]+)+")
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
    """Read the finished, scored rows of the CSV at `path` or, without `scores`, every row's mixture.

    `weights` and `scores` are patterns such as `w_*`, or comma-separated lists. `weights` matches a
    column for each source, or one column of ratios such as `5:1`.
    """
    too_long = InputError(f"{path} has over {MAX_ROWS:,} rows, which is the limit. Keep a sample of them.")
    if has_more_rows(path, MAX_ROWS + _MAX_OTHER_ROWS):
        raise too_long
    rows = read_rows(path)
    start = _header(path, rows, weights)
    where, titles = rows[start]
    weight_columns, score_columns = _matching(titles, weights), _matching(titles, scores or "")
    _check_columns(where, titles, weight_columns, score_columns, scores)
    rows, notes = _result_rows(rows[start + 1 :], titles, weight_columns)
    if len(rows) > MAX_ROWS:
        raise too_long
    if scores is not None:
        rows, left_out = finished_rows(rows, titles)
        notes += left_out
        if _is_leaderboard(titles):
            rows = _trained_rows(rows, titles, score_columns, notes)
        scored = [row for row in rows if all(has_number(row[1][index]) for index in score_columns)]
        notes += [f"Left out {len(rows) - len(scored)} row(s) that lack a score."] * (len(scored) < len(rows))
        rows = scored
    results = Numbers(rows, titles, score_columns)
    if len(weight_columns) == 1:
        sources, parts = _ratio_parts(rows, titles, weight_columns[0])
        amounts = Numbers(parts, sources, range(len(sources)))
    else:
        sources, amounts = [titles[index] for index in weight_columns], Numbers(rows, titles, weight_columns)
    notes += settle_separators(results, amounts)
    means = results.values.mean(1) if score_columns else np.full(len(rows), np.nan)
    return ResultsTable(sources, _shares(amounts.values, rows), means, notes)


def _header(path: Path, rows: list[Row], weights: str) -> int:
    """The index of the header row."""
    for index, (_, cells) in enumerate(rows[:_MAX_OTHER_ROWS]):
        columns = _matching(cells, weights)
        if len(columns) > 1 or (columns and _is_leaderboard(cells)):
            return index
        below = (each for _, each in rows[index + 1 : index + 100] if len(each) == len(cells))
        if columns and any(_RATIO.fullmatch(each[columns[0]]) for each in below):
            return index
    titles = max((cells for _, cells in rows[:10]), key=len, default=[])
    raise InputError(
        f"fewer than two columns of {path} match --weights '{weights}'. The columns: {_some(titles)}."
    )


def _result_rows(rows: list[Row], titles: list[str], weights: list[int]) -> tuple[list[Row], list[str]]:
    """Drop repeated header rows, notes below the table and rows of totals."""
    kept = []
    for where, cells in rows:
        if any(cells[len(titles) :]):
            raise InputError(
                f"{where} has more cells than the header. Quote any cell that holds the separator."
            )
        cells = cells + [""] * (len(titles) - len(cells))
        is_note = sum(map(bool, cells)) == 1 and not any(cells[index][:1].isdigit() for index in weights)
        if not (cells == titles or is_note or _SUMMARY.fullmatch(next(filter(None, cells)))):
            kept.append((where, cells))
    others = len(rows) - len(kept)
    return kept, [f"Left out {others} row(s) of totals, titles or notes."] * bool(others)


def _is_leaderboard(titles: list[str]) -> bool:
    """Whether `hazesweep leaderboard --format csv` wrote the table."""
    return {"trial", "split", "validation_score"} <= set(titles) and bool(_matching(titles, _DELIVERED))


def _trained_rows(rows: list[Row], titles: list[str], scores: list[int], notes: list[str]) -> list[Row]:
    """Keep the rows of a hazesweep leaderboard that the run trained. It may also rank other models."""
    used = {titles[index] for index in scores}
    is_test = any(cells[titles.index("split")] == "test" for _, cells in rows)
    if rows and ("test_score" in used or (is_test and used != {"validation_score"})):
        raise InputError(
            f"{rows[0][0]}: these are scores on the test split, which must not choose the mixture. "
            "Use --scores validation_score."
        )
    delivered = _matching(titles, _DELIVERED)
    kept = [row for row in rows if any(row[1][index].strip("0.,") for index in delivered)]
    notes += [f"Left out {len(rows) - len(kept)} row(s) that trained on no source."] * (len(kept) < len(rows))
    return kept


def _ratio_parts(rows: list[Row], titles: list[str], column: int) -> tuple[list[str], list[Row]]:
    """The sources, and each row's weights, from one column of ratios."""
    delivered = _matching(titles, _DELIVERED) if _is_leaderboard(titles) else []
    if delivered and not titles[column].endswith("mixture"):
        raise InputError(f"{titles[column]} holds no mixtures. Use --weights '{_DELIVERED}'.")
    parts = []
    for where, cells in rows:
        if _RATIO.fullmatch(cells[column]):
            parts.append((where, cells[column].split(":")))
        elif delivered and sum(title.endswith("mixture") for title in titles) == 1:
            # For `natural`, a source's name or a schedule, the crop counts give the actual mixture.
            parts.append((where, [cells[index] for index in delivered]))
        else:
            raise InputError(
                f"{where}: {titles[column]} is '{cells[column]:.40}'. Write a ratio such as 5:1."
            )
    count = len(delivered) or (len(parts[0][1]) if parts else 2)
    if count > MAX_SOURCES:
        raise InputError(f"{parts[0][0]}: the ratio has over {MAX_SOURCES} parts, which is the limit.")
    for where, weights in parts:
        if len(weights) != count:
            raise InputError(
                f"{where}: the ratio needs {count} parts. Write 0 for a source that was left out."
            )
    names = [titles[index].partition(".")[2] for index in delivered]
    return names or [f"source {number}" for number in range(1, count + 1)], parts


def _matching(titles: list[str], patterns: str) -> list[int]:
    wanted = [pattern.strip().casefold() for pattern in patterns.split(",")]
    named = ((index, title.casefold()) for index, title in enumerate(titles) if title)
    return [index for index, name in named if any(name == each or fnmatchcase(name, each) for each in wanted)]


def _check_columns(
    where: str, titles: list[str], weights: list[int], scores: list[int], pattern: str | None
) -> None:
    if pattern is not None and not scores:
        raise InputError(f"{where}: no column matches --scores '{pattern}'. The columns: {_some(titles)}.")
    if both := set(weights) & set(scores):
        raise InputError(
            f"{where}: {titles[min(both)]} matches both --weights and --scores. Narrow one of them."
        )
    used = [titles[index].casefold() for index in weights + scores]
    if len(weights) > MAX_SOURCES:
        raise InputError(f"{where}: over {MAX_SOURCES} columns match --weights, which is the limit.")
    if repeated := [title for title, count in Counter(used).items() if count > 1]:
        raise InputError(f"{where}: two columns are named {repeated[0]}. Rename or remove one.")


def _shares(weights: Floats, rows: list[Row]) -> Floats:
    shares = np.nan_to_num(weights)
    totals = shares.sum(1, keepdims=True)
    missing = np.isnan(weights).any(1) & ~np.isclose(totals, [1, 100], rtol=0.01).any(1)
    if missing.any():
        raise InputError(
            f"{rows[missing.argmax()][0]}: a weight is missing. Write 0 for a source that was left out."
        )
    if (wrong := (shares < 0).any(1) | ~shares.any(1)).any():
        where = rows[wrong.argmax()][0]
        raise InputError(f"{where}: the weights must be 0 or more, and not all 0. Correct or remove the row.")
    return np.asarray(shares / totals)


def _some(titles: list[str]) -> str:
    return ", ".join(title[:40] for title in titles[:30]) + (", ..." if len(titles) > 30 else "") or "nothing"
