"""Values as text for people. A user's own text stays text, whatever it is written into."""

from typing import Any

from pydantic_core import to_json


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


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


def gpu_hours_line(used: float, held: float) -> str:
    """The GPU-hours that ran a trial, beside those that the site charges for."""
    digits = 1 if held >= 1 else 3
    idle = max(0, 1 - used / held) if held else 0
    return f"{used:,.{digits}f} GPU-hours used of {held:,.{digits}f} held ({idle:.0%} idle)"
