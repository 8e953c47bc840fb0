"""Reads a CSV file with any of the delimiters that spreadsheets use."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from data_shards.errors import InputError

MAX_BYTES = 100 * 2**20
# Twice what a spreadsheet holds, since some programs end every row with an empty line.
MAX_EMPTY_ROWS = 2**21
_SAMPLED_LINES = 1000

Row = tuple[str, list[str]]
"""A row's file and line, for messages, and its cells."""


def read_rows(table: Path) -> list[Row]:
    """Every row that is not empty."""
    return [(f"{table}, line {line}", [cell.strip() for cell in cells]) for line, cells in _rows(table)]


def has_more_rows(table: Path, limit: int) -> bool:
    """Return whether the file has more than `limit` non-empty rows, without reading all of it."""
    # A pipe can be read only once.
    return table.is_file() and next(islice(_rows(table), limit, None), None) is not None


def _rows(table: Path) -> Iterator[tuple[int, list[str]]]:
    try:
        if table.stat().st_size > MAX_BYTES:
            raise InputError(f"{table} is over the limit of {MAX_BYTES // 2**20} MiB. Remove unused columns.")
        with table.open(encoding="utf-8-sig") as file:
            lines = list(islice(file, _SAMPLED_LINES))
            # A comma loses a tie, since files with another separator have commas in their numbers.
            delimiter = max(";\t|,", key=lambda mark: sum(mark in line for line in lines))
            reader = csv.reader(chain(lines, file), delimiter=delimiter, skipinitialspace=True)
            empty = 0
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield reader.line_num, cells
                elif (empty := empty + 1) > MAX_EMPTY_ROWS:
                    raise InputError(f"{table} has over {MAX_EMPTY_ROWS:,} empty rows. Remove them.")
    except OSError as error:
        raise InputError(f"cannot read {table}: {error.strerror}. Check the path.") from None
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{table} is not a CSV in UTF-8. Save it as 'CSV UTF-8'.") from None
