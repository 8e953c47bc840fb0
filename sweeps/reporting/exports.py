"""Exports a leaderboard as CSV, Markdown or LaTeX, escaping the user's text for each format."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from sweeps.analysis.leaderboard import Leaderboard, Row, flat_means
from sweeps.common.text import inert, printable
from sweeps.reporting.table import Column, columns, notes, title

_LATEX = {
    **{special: f"\\{special}" for special in "&%$#_{}"},
    # Brackets and stars would be read as options of the `\\` that ends the line before.
    **{special: f"{{{special}}}" for special in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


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


def as_markdown(board: Leaderboard, rows: Sequence[Row]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_|\[\]<>&~$]", r"\\\g<0>", text)

    shown = columns(board, rows)
    header, *body = (f"| {' | '.join(cells)} |" for cells in _lines(shown, escaped))
    rule = "|" + "|".join(" --- " if column.is_text else " ---: " for column in shown) + "|"
    under = [f"- {escaped(printable(note))}" for note in notes(board, rows)]
    # The prefixes stop the user's text from being parsed as a heading or a list.
    above = f"Leaderboard of {escaped(title(board))}"
    verdict = f"Verdict: {escaped(printable(board.verdict))}"
    return "\n".join([above, "", header, rule, *body, "", verdict, "", *under, ""])


def as_latex(board: Leaderboard, rows: Sequence[Row]) -> str:
    """A `tabular` for the booktabs package, with the notes as comments."""
    shown, specials = columns(board, rows), str.maketrans(_LATEX)
    header, *body, hazy = (
        " & ".join(cells) + r" \\" for cells in _lines(shown, lambda text: text.translate(specials))
    )
    comments = [f"% {printable(line)}" for line in (title(board), board.verdict, *notes(board, rows))]
    alignment = "".join("l" if column.is_text else "r" for column in shown)
    table = [r"\toprule", header, r"\midrule", *body, r"\midrule", hazy, r"\bottomrule"]
    return "\n".join([*comments, rf"\begin{{tabular}}{{{alignment}}}", *table, r"\end{tabular}", ""])


def _lines(shown: Sequence[Column], escaped: Callable[[str], str]) -> list[tuple[str, ...]]:
    return list(zip(*(map(escaped, [column.name, *column.cells]) for column in shown), strict=True))
