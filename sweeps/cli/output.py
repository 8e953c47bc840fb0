"""Prints results on standard output. Text from the user is never read as markup."""

import sys
from collections.abc import Collection, Iterable, Sequence

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_json(result: object) -> None:
    print(to_json(result, indent=2, inf_nan_mode="null").decode())


def print_result(result: object, format: str, *lines: str) -> None:
    """Print `result` as JSON if that is the `format`, and otherwise the `lines` that describe it."""
    if format == "json":
        print_json(result)
    else:
        print(*lines, sep="\n")


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Collection[int] = (0,)
) -> None:
    """Columns of numbers are right-aligned. A cell is wrapped if the terminal is narrow, and never cut."""
    columns = (
        Column(header, justify="left" if index in text_columns else "right", overflow="fold")
        for index, header in enumerate(headers)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)
