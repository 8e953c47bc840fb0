"""Exports a leaderboard as CSV, in which the user's text never becomes a formula."""

import csv
import io
from collections.abc import Sequence

from sweeps.analysis.leaderboard import Leaderboard, Row, flat_means
from sweeps.common.text import inert


def as_csv(board: Leaderboard, rows: Sequence[Row]) -> str:
    """The rows at full precision, with the hazy input as the last line."""
    hazy = {"trial": "hazy input", "status": "floor", "split": board.split, "score": board.hazy_score}
    lines = [*map(Row.flat, rows), hazy | flat_means(board.hazy_metrics)]
    names = list(dict.fromkeys(name for line in lines for name in line))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, names))
    writer.writerows([inert(line.get(name)) for name in names] for line in lines)
    return text.getvalue()
