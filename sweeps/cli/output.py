"""Results on standard output. Text from the user is never read as markup."""

import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_json(result: object) -> None:
    print(to_json(result, indent=2, inf_nan_mode="null").decode())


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
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000).print(
        table
    )


def setting(value: Any) -> str:
    """A value as it would be written in a sweep file."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {setting(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(setting, value)) + "]"
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else to_json(value).decode()


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
