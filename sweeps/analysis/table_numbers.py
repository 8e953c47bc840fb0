"""Parses the numbers in a table whose decimal mark may be a dot or a comma."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_shards.common.csv_rows import Row
from data_shards.errors import InputError
from sweeps.config.simplex import Floats

_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "inf", "infinity"}
# Squares of larger numbers overflow in the fit.
MAX_SIZE = 1e100
_OTHER_MARK = {".": ",", ",": "."}
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
# Digits grouped in threes or, as in India, in twos before the last three.
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}([.,'\u2019 \u00a0\u2009\u202f])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d*)?"
)


class _Unclear(NamedTuple):
    """A cell like `1,250`, whose mark is either the decimal mark or a thousands separator."""

    position: tuple[int, int]
    mark: str
    place: str


class Numbers:
    """The parsed values of columns that share a number format. A cell with no result is NaN."""

    def __init__(self, rows: Sequence[Row], titles: Sequence[str], columns: Sequence[int]) -> None:
        self.values: Floats = np.empty((len(rows), len(columns)))
        self.decimal_marks: set[str] = set()
        """The decimal marks found in unambiguous cells."""
        self.unclear: list[_Unclear] = []
        for row, (where, cells) in enumerate(rows):
            for column, index in enumerate(columns):
                self.values[row, column] = self._read(cells[index], (row, column), where, titles[index])

    def uniform_marks(self) -> set[str]:
        """The mark of a format with three fixed decimals, if every number but zero has that form."""
        nonzero = np.count_nonzero(np.nan_to_num(self.values))
        return {cell.mark for cell in self.unclear} if len(self.unclear) == nonzero else set()

    def _read(self, cell: str, position: tuple[int, int], where: str, title: str) -> float:
        if not has_number(cell):
            return math.nan
        text = _bare(cell)
        if either := _EITHER.fullmatch(text):
            self.unclear.append(_Unclear(position, either[1], f"{where}: {title} is '{cell}'"))
        else:
            if grouped := _GROUPED.fullmatch(text):
                text = text.replace(grouped[1], "")
                self.decimal_marks.update(_OTHER_MARK.get(grouped[1], ""))
            if "." in text or "," in text:
                self.decimal_marks.add("," if "," in text else ".")
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            raise InputError(
                f"{where}: {title} is '{cell:.40}', which is not a number. Put one number in each cell."
            ) from None
        if abs(number) > MAX_SIZE:
            raise InputError(f"{where}: {title} is {number:g}, which is too large to fit. Remove the row.")
        return number / (100 if cell.endswith("%") else 1)


def has_number(cell: str) -> bool:
    """False for an empty cell, and for the ways in which tools write that there is no finite result."""
    return _bare(cell).lstrip("+-").casefold() not in _MISSING


def _bare(cell: str) -> str:
    return cell.replace("\N{MINUS SIGN}", "-").removesuffix("%").strip()


def settle_separators(*groups: Numbers) -> list[str]:
    """Resolve ambiguous cells like `1,250` from the format of the other numbers, and return any notes.

    A group's own numbers decide first, and then those of the other groups. If none do, the table is refused.
    """
    shown = {mark for group in groups for mark in group.decimal_marks}
    uniform = next(filter(None, (group.uniform_marks() for group in groups)), set())
    notes = []
    for group in groups:
        if not group.unclear:
            continue
        marks = group.decimal_marks or shown or uniform
        if len(marks) != 1:
            raise InputError(
                f"{group.unclear[0].place}, which is ambiguous: its '{group.unclear[0].mark}' could be a "
                "decimal mark or a thousands separator. Save the table without thousands separators, and "
                "write any decimals with one mark and four places."
            )
        grouped = [cell for cell in group.unclear if cell.mark not in marks]
        for cell in grouped:
            group.values[cell.position] *= 1000
        notes += [f"{cell.place}: '{cell.mark}' was read as a thousands separator." for cell in grouped[:1]]
    return notes
