"""The rows of a CSV file, however a spreadsheet saved it."""

import csv
from pathlib import Path

from data_shards.errors import InputError

MOST_BYTES = 100 * 2**20

Row = tuple[str, list[str]]
"""Where it is, for messages, and its cells."""


def read_rows(table: Path) -> list[Row]:
    """Every row that is not empty."""
    try:
        if table.stat().st_size > MOST_BYTES:
            raise InputError(
                f"{table} is over the limit of {MOST_BYTES // 2**20} MiB. Remove unused columns."
            )
        lines = table.read_text(encoding="utf-8-sig").split("\n")
        # A comma loses a tie, since files with another separator have commas in their numbers.
        delimiter = max(";\t|,", key=lambda mark: sum(mark in line for line in lines))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(f"{table}, line {reader.line_num}", [cell.strip() for cell in cells]) for cells in reader]
    except OSError as error:
        raise InputError(f"cannot read {table}: {error.strerror}. Check the path.") from None
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{table} is not a CSV in UTF-8. Save it as 'CSV UTF-8'.") from None
    return [(where, cells) for where, cells in rows if any(cells)]
