"""Adds a model that a run did not train, or a folder of its outputs, to that run's leaderboard."""

import time
from pathlib import Path

from data_shards.common.files import file_sha256
from data_shards.common.plugins.references import plugin_models
from data_shards.errors import InputError
from lightning_modules.jobs.schema import Outcome
from lightning_modules.scoring.sources import Scored
from lightning_modules.weights.checkpoints import save_checkpoint
from sweeps.common.paths import ADDED_CODE_NAME, CHECKPOINTS_NAME
from sweeps.config.configuration import OUTPUTS_MODEL, Configuration, Settings
from sweeps.evaluation.costs import record_sizes
from sweeps.evaluation.lookup import FoundModel
from sweeps.evaluation.measurement import check_metric_conventions
from sweeps.record.code_copy import has_plugin_model
from sweeps.record.entries import ConfigurationEntry, Ended
from sweeps.record.record import Record, read_record
from sweeps.record.writer import locked, writing


def external_settings(name: str, model: FoundModel | None) -> Settings:
    """Settings with no training stages. A folder of outputs is identified only by the row's name."""
    if model is None:
        return Settings(model={"name": OUTPUTS_MODEL, "row": name}, stages=[])
    checksum = model.weights and model.choice.checksum(file_sha256(model.weights))
    return Settings(model=model.description, weights_sha256=checksum, stages=[])


def check_addition(run: Record, name: str, settings: Settings) -> None:
    if not name.strip() or len(name) > 100 or not name.isprintable():
        raise InputError("--add names a row. Use up to 100 printable characters.")
    if run.header.protocol.detection and settings.model["name"] == OUTPUTS_MODEL:
        raise InputError(
            f"{run.folder} is scored by a detector, so a new row needs a model, not its outputs."
        )
    if not run.header.is_validated:
        raise InputError(
            f"{run.folder} has `train_on: all`, so it has no validation scores to rank a row by."
        )
    check_metric_conventions(run)
    for number, row in run.configurations.items():
        if row.key == settings.key and row.label == name and run.status(number) != "finished":
            continue  # An earlier --add was interrupted.
        if row.label == name:
            raise InputError(f"{run.folder} already has a row called {name}. Choose another name.")
        if row.key == settings.key:
            raise InputError(f"this model is already in {run.folder}, as {row.label}. See its leaderboard.")


def add_row(folder: Path, name: str, settings: Settings, model: FoundModel | None, scored: Scored) -> None:
    with locked(folder), writing(folder, read_record(folder).header) as writer:
        record, key = writer.record, settings.key
        job = settings.jobs(0, held_out=record.header.held_out)[-1].id
        check_addition(record, name, settings)
        if model is not None:
            if any(plugin_models(model.description)):
                model.code.copy_to(folder / ADDED_CODE_NAME / key)
            weights = model.dehazer.cpu().state_dict()
            save_checkpoint(
                {"model": model.description, "weights": weights, "step": 0, "seconds": 0, "delivered": {}},
                folder / CHECKPOINTS_NAME / f"{job}.pt",
            )
        number = record.numbers.get(key) or next(record.free_numbers())
        # Rows are compared on shared seeds. No seed changes this score, so it gets all of fold 0's.
        trials = (trial for row in record.trials.values() for trial in row.values())
        seeds = sorted({trial.seed for trial in trials if trial.purpose == "search" and not trial.fold}) or [
            0
        ]
        configuration = Configuration(origin="external", rows=[name], settings=settings)
        writer.append(ConfigurationEntry(number=number, key=key, label=name, configuration=configuration))
        for seed in seeds:
            writer.append(record.new_trial(number, seed, "search", configuration))
        writer.append(Ended(job=job, time=time.time(), outcome=Outcome(status="finished", **vars(scored))))
        record_sizes(writer, lambda other: other == number or not has_plugin_model(record, other))
