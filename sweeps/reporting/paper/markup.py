"""Writes a paper's table as LaTeX or Markdown, escaping the user's text for each."""

import re
from collections.abc import Iterable

from sweeps.common.text import printable
from sweeps.reporting.paper.table import Cell, Column, Table

_LATEX = str.maketrans(
    {
        **{special: f"\\{special}" for special in "&%$#_{}"},
        # Brackets and stars would be read as options of the `\\` that ends the line before.
        **{special: f"{{{special}}}" for special in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
    }
)
_SHRINK = r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"


def as_latex(table: Table) -> str:
    """A `table` for the booktabs package. With graphicx loaded, it shrinks to the width of the text."""
    headings, rules, start = [], [], 1
    for name, width in table.groups:
        headings += [rf"\multicolumn{{{width}}}{{c}}{{{_latex(name)}}}"] if name else [""] * width
        rules += [rf"\cmidrule(lr){{{start}-{start + width - 1}}}"] if name else []
        start += width
    arrows = {"higher": r" $\uparrow$", "lower": r" $\downarrow$", None: ""}
    titles = (_latex(column.title) + arrows[column.better] for column in table.columns)
    hazy, *body = map(_latex_line, zip(*map(_latex_cells, table.columns), strict=True))
    alignment = "".join("l" if column.is_text else "c" if column.group else "r" for column in table.columns)
    lines = [
        r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to fit.",
        *(f"% {printable(line)}" for line in table.protocol),
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex(table.caption)}}}\smallskip",
        rf"\sbox0{{\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_line(headings),
        " ".join(rules),
        _latex_line(titles),
        r"\midrule",
        hazy,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        _SHRINK,
        r"\usebox0",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex(text: str) -> str:
    return printable(text).translate(_LATEX)


def _latex_line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cells(column: Column) -> list[str]:
    widest = max((cell.deviation for cell in column.cells), key=len)

    def written(cell: Cell) -> str:
        if not cell.text:
            return "" if column.is_text else "--"
        text = _latex(cell.text) if column.is_text else cell.text.replace("-", "$-$")
        text = {1: rf"\textbf{{{text}}}", 2: rf"\underline{{{text}}}"}.get(cell.place or 0, text)
        deviation = rf"{{\scriptsize$\,\pm\,${cell.deviation or widest}}}"
        # A mean with no deviation stays in line with the others.
        return text + (deviation if cell.deviation else rf"\phantom{deviation}" if widest else "")

    return list(map(written, column.cells))


def as_markdown(table: Table) -> str:
    """Markdown has no merged cells, so each heading names its dataset."""
    arrows = {"higher": " ↑", "lower": " ↓", None: ""}
    columns = [
        [
            _markdown(f"{column.group} {column.title}".strip()) + arrows[column.better],
            "---" if column.is_text else "---:",
            *(_markdown_cell(cell, column.is_text) for cell in column.cells),
        ]
        for column in table.columns
    ]
    lines = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
    # The prefix stops a metric's name from being parsed as a heading or a list.
    protocol = f"Protocol. {_markdown(' '.join(table.protocol))}"
    return "\n".join([*lines, "", _markdown(table.caption), "", protocol, ""])


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_|\[\]<>&~$]", r"\\\g<0>", printable(text))


def _markdown_cell(cell: Cell, is_text: bool) -> str:
    if not cell.text:
        return "" if is_text else "-"
    text = _markdown(cell.text)
    # GitHub removes <u>, and underlines <ins>.
    text = {1: f"**{text}**", 2: f"<ins>{text}</ins>"}.get(cell.place or 0, text)
    return f"{text} ± {cell.deviation}" if cell.deviation else text
