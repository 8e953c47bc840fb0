"""Chooses the rows of a paper's table or figure, and gives them names that mean something to its reader."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from data_shards.errors import InputError, unknown
from sweeps.analysis.contenders import Contender, line_up
from sweeps.analysis.differences import differing_settings
from sweeps.common.text import setting
from sweeps.record.entries import Header
from sweeps.record.record import Record

MAX_LISTED = 20


@dataclass
class Method:
    row: Contender
    name: str
    settings: dict[str, str]
    """The settings in which the chosen rows differ, unless their names tell them apart."""


def choose(records: Sequence[Record], rows: Sequence[str], top: int | None) -> list[tuple[Contender, str]]:
    """The rows that `rows` names as `LABEL` or `LABEL=NAME`, or else all that finished, best first.

    Each comes with the name that it was given, if any.
    """
    ranked, others = line_up(records)
    finished = [row for row in (*ranked, *others) if row.status == "finished"]
    chosen = [_find(finished, others, asked) for asked in rows] or [(row, "") for row in finished]
    return chosen[: top or None]


def _find(finished: Sequence[Contender], others: Sequence[Contender], asked: str) -> tuple[Contender, str]:
    # A label may itself hold an equals sign, and so may a name.
    readings = [(asked[:at].strip(), asked[at + 1 :].strip()) for at, c in enumerate(asked) if c == "="]
    for label, name in [(asked, ""), *reversed(readings)]:
        for matches in (_is_called, _is_numbered):
            if row := next((row for row in (*finished, *others) if matches(row, label)), None):
                if row.status != "finished":
                    raise InputError(
                        f"{row.label} has no final model: its status is {row.status}. Leave it out."
                    )
                return row, name
    error = unknown("row", asked.partition("=")[0], [row.label for row in finished[:MAX_LISTED]])
    raise InputError(f"{error} `hazesweep leaderboard` lists them all.")


def _is_called(row: Contender, label: str) -> bool:
    return label == row.label or label in row.label.split(" = ")


def _is_numbered(row: Contender, label: str) -> bool:
    """Whether `label` is the `t011` of `t011 answer`."""
    return label.endswith(f"t{row.number:03}") and row.label.startswith(f"{label} ")


def methods(header: Header, chosen: Sequence[tuple[Contender, str]]) -> list[Method]:
    """Name each row as the user did or else by its model, and add the settings that tell the rows apart."""
    rows = [row for row, _ in chosen]
    given = [name or " = ".join(row.configuration.rows) for row, name in chosen]
    is_one_run = len({row.record for row in rows}) == 1
    is_told_apart = all(given) and len(set(given)) == len(given)
    is_enough = is_told_apart and (is_one_run or all(name for _, name in chosen))
    differing = {} if is_enough else differing_settings(header, rows)
    # An unnamed row is called by its model, and an added one's name stands for its model.
    if not any(name and not row.configuration.is_external for row, name in zip(rows, given, strict=True)):
        differing.pop("model", None)
    found = [
        Method(
            row,
            name or row.configuration.settings.model["name"],
            {path: "" if each[index] is None else setting(each[index]) for path, each in differing.items()},
        )
        for index, (row, name) in enumerate(zip(rows, given, strict=True))
    ]
    alike = Counter(_looks(each.name, each.settings) for each in found)
    for each in found:
        if alike[_looks(each.name, each.settings)] > 1:
            each.name += f" ({each.row.label})"
    return found


def _looks(name: str, settings: Mapping[str, str]) -> tuple[str, ...]:
    return name, *settings.values()
