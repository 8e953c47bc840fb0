"""The copy of the user's own code that a run folder keeps. Reading it here runs none of it."""

from pathlib import Path

from data_shards.own_code.code import Code
from data_shards.own_code.references import is_reference, own_models
from sweeps.config.configuration import Settings
from sweeps.record.record import HEADER_NAME, RESOLVED_NAME, Record

CODE_NAME = "code"
ADDED_CODE_NAME = "added-code"
"""Holds a folder for each row that `evaluate --add` brought, whose files may be called like the run's."""
FINAL_PREFIX = "final-"
"""Starts the name of each sweep file that `recommend` writes in a run folder."""


def uses_code_copy(sweep_file: Path) -> bool:
    """Whether hazesweep wrote this sweep file into a run folder, far from the code that it names."""
    is_final = sweep_file.name.startswith(FINAL_PREFIX) and sweep_file.with_name(HEADER_NAME).is_file()
    return is_final or sweep_file.name == RESOLVED_NAME


def references_of(settings: Settings) -> set[str]:
    stages = [*settings.stages, *filter(None, [settings.branch])]
    names = [name for stage in stages for group in (stage.loss, *stage.augment.values()) for name in group]
    return {*own_models(settings.model), *filter(is_reference, names)}


def own_metrics(record: Record) -> list[str]:
    return list(filter(is_reference, record.header.protocol.metrics))


def run_code(record: Record) -> Code:
    return Code.from_copy(record.header.code, record.folder / CODE_NAME)


def checkpoint_code(record: Record, checkpoint: Path) -> Code:
    """The code that the record says made this checkpoint. The checkpoint itself has no say."""
    row = record.rows.get(record.numbers.get(checkpoint.stem, -1))
    if row is None or row.configuration.origin != "external":
        return run_code(record)
    return Code.from_copy(
        references_of(row.configuration.settings), record.folder / ADDED_CODE_NAME / row.key
    )
