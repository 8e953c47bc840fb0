"""Prints a leaderboard, fitting its table to the terminal."""

import itertools
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells

from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.cli.output import print_json
from sweeps.common.text import printable
from sweeps.reporting.exports import as_csv
from sweeps.reporting.table import Column, columns, notes, title

TABLE_ROWS = 50
MAX_MESSAGES = 5
NARROWEST_TEXT = 12
_FIRST_TO_GO = ("steps", "source", "setting", "time", "cost", "asked")


def print_leaderboard(board: Leaderboard, format: str, top: int | None = None) -> None:
    """Print the `top` rows, or all for 0. By default a table shows 50, and other formats show all."""
    rows = board.rows[: TABLE_ROWS if top is None and format == "table" else top or None]
    if format == "json":
        print_json(rows)
    elif format == "csv":
        print(as_csv(board, rows), end="")
    else:
        _print_table(board, rows, shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize)


def _print_table(board: Leaderboard, rows: Sequence[Row], width: int) -> None:
    every = columns(board, rows)
    shown, widths = _fitted(every, width)
    under = [board.verdict, ""]
    if hidden := len(board.rows) - len(rows):
        under.append(f"{hidden:,} more row(s): --top 0 shows all.")
    if left_out := [column.name for column in every if column not in shown and column.kind != "other metric"]:
        under.append(f"No room for {', '.join(left_out)}: widen the terminal, or use --format csv.")
    under += notes(board, rows)
    broken = [row for row in board.rows if row.message][:MAX_MESSAGES]
    under += [
        f"{row.trial}: {row.status.replace('_', ' ')}: {row.message.splitlines()[-1]}" for row in broken
    ]
    print(textwrap.fill(title(board), width), "", *_lines(shown, widths, width), "", sep="\n")
    for paragraph in under:
        print(textwrap.fill(printable(paragraph), width, subsequent_indent="  ", break_on_hyphens=False))


def _fitted(every: list[Column], width: int) -> tuple[list[Column], list[int]]:
    """Fit the columns to `width`: drop the other metrics, then wrap text, and then drop more columns."""
    shown = list(every)
    if sum(_width(column) + 2 for column in shown) - 2 > width:
        shown = [column for column in shown if column.kind != "other metric"]
    for leaving in [column for kind in _FIRST_TO_GO for column in reversed(shown) if column.kind == kind]:
        if sum(_least(column) + 1 for column in shown) - 1 <= width:
            break
        shown.remove(leaving)
    widths, least = list(map(_width, shown)), list(map(_least, shown))
    while sum(widths) + len(widths) - 1 > width and widths != least:
        # A wrapped heading costs one line, and wrapped cells cost one in every row.
        loose = (index for index, each in enumerate(widths) if each > least[index])
        widths[max(loose, key=lambda index: (not shown[index].is_text, widths[index]))] -= 1
    return shown, widths


def _width(column: Column) -> int:
    return max(map(cell_len, (*column.header, *column.cells)))


def _least(column: Column) -> int:
    """A column's minimum width. Numbers never wrap, and headings wrap after an underscore."""
    heading = max(cell_len(word) for line in column.header for word in _words(line))
    cells = max(map(cell_len, column.cells))
    return max(min(heading, NARROWEST_TEXT), min(cells, NARROWEST_TEXT) if column.is_text else cells)


def _words(heading: str) -> list[str]:
    return re.split("(?<=_)", heading)


def _lines(shown: list[Column], widths: list[int], room: int) -> list[str]:
    """Lay out the table's lines. rich would take many seconds over thousands of rows."""
    gutter = "  " if sum(widths) + 2 * (len(widths) - 1) <= room else " "

    def line(cells: Sequence[str]) -> list[str]:
        parts = map(_wrapped, cells, widths)
        return [
            gutter.join(map(_aligned, pieces, shown, widths)).rstrip()
            for pieces in itertools.zip_longest(*parts, fillvalue="")
        ]

    headings = [
        [
            piece
            for text in column.header
            for word in (_words(text) if cell_len(text) > width else [text])
            for piece in _wrapped(word, width)
        ]
        for column, width in zip(shown, widths, strict=True)
    ]
    headers = reversed(list(itertools.zip_longest(*map(reversed, headings), fillvalue="")))
    *body, hazy = map(line, zip(*(column.cells for column in shown), strict=True))
    rule = ["─" * (sum(widths) + len(gutter) * (len(widths) - 1))]
    return list(itertools.chain(*map(line, headers), rule, *body, rule, hazy))


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    return [line for part in textwrap.wrap(text, width) for line in chop_cells(part, width)]


def _aligned(text: str, column: Column, width: int) -> str:
    room = " " * (width - cell_len(text))
    return text + room if column.is_text else room + text
