"""The copy of the user's plugins that a run folder keeps. Reading it here runs none of them."""

from pathlib import Path

from data_shards.common.plugins.code import Code
from data_shards.common.plugins.references import is_reference, plugin_models
from sweeps.common.paths import ADDED_CODE_NAME, CODE_NAME
from sweeps.config.configuration import Settings
from sweeps.record.record import Record


def references_of(settings: Settings) -> set[str]:
    stages = [*settings.stages, *filter(None, [settings.branch])]
    names = [name for stage in stages for group in (stage.loss, *stage.augment.values()) for name in group]
    return {*plugin_models(settings.model), *filter(is_reference, names)}


def plugin_metrics(record: Record) -> list[str]:
    return list(filter(is_reference, record.header.protocol.metrics))


def has_plugin_model(record: Record, number: int) -> bool:
    return any(plugin_models(record.configurations[number].configuration.settings.model))


def run_code(record: Record) -> Code:
    return Code.from_copy(record.header.code, record.folder / CODE_NAME)


def checkpoint_code(record: Record, checkpoint: Path) -> Code:
    """The plugins behind this checkpoint. The record names them, so a checkpoint cannot choose code."""
    trials = record.trials_by_job.get(checkpoint.stem)
    return row_code(record, trials[0].number) if trials else run_code(record)


def row_code(record: Record, number: int) -> Code:
    """The plugins of one configuration. One that `evaluate --add` brought has its own copy."""
    entry = record.configurations[number]
    if not entry.configuration.is_external:
        return run_code(record)
    references = references_of(entry.configuration.settings)
    return Code.from_copy(references, record.folder / ADDED_CODE_NAME / entry.key)
