"""Measures what each model of a run costs at inference, and records it. This module imports torch."""

import json
import logging
from collections.abc import Callable, Hashable, Sequence

import torch

from data_shards.common.plugins.code import using
from data_shards.common.progress import Progress, silent
from data_shards.errors import first_line
from lightning_modules.complexity import count_macs
from lightning_modules.hardware.devices import best_device
from lightning_modules.jobs.schema import Options
from lightning_modules.networks.building import build_model
from lightning_modules.scoring.latency import describe_device, median_latency
from sweeps.record.code_copy import row_code
from sweeps.record.entries import Cost, CostMeasured
from sweeps.record.record import Record
from sweeps.record.writer import RecordWriter

logger = logging.getLogger(__name__)


def timing_device() -> str:
    return describe_device(best_device())


def costliest(model: Options) -> Options:
    """A router's classifier would send the test input to one expert. With `sure: 1`, both experts run."""
    return {**model, "sure": 1} if model["name"] == "routed" else model


def record_sizes(writer: RecordWriter, may_build: Callable[[int], bool], progress: Progress = silent) -> None:
    """If the run compares models, count their parameters and MACs, so that a report can plot them."""
    record = writer.record
    numbers = [
        number
        for number, row in record.configurations.items()
        if record.is_ranked(number) and not row.configuration.is_outputs
    ]
    missing = [number for number in numbers if number not in record.additions.costs and may_build(number)]
    if missing and len({_model_key(record, number) for number in numbers}) > 1:
        measure_costs(writer, missing, False, progress)


def measure_costs(
    writer: RecordWriter, numbers: Sequence[int], timed: bool, progress: Progress, again: bool = False
) -> None:
    """Record the parameters and MACs of these rows, and if `timed` their latency. This runs their plugins.

    Rows with the same model are measured once, so that noise never tells them apart. No checkpoint is read.
    `again` ignores what the record holds.
    """
    record, device = writer.record, timing_device() if timed else None
    known = {
        _model_key(record, number): cost
        for number, cost in record.additions.costs.items()
        if number in record.configurations and not again
    }
    groups: dict[Hashable, list[int]] = {}
    for number in numbers:
        groups.setdefault(_model_key(record, number), []).append(number)
    for done, (key, group) in enumerate(groups.items()):
        progress("Measuring the models' costs", done, len(groups))
        row, cost = record.configurations[group[0]], known.get(key)
        try:
            if cost is None or device not in (None, cost.device):
                with using(row_code(record, row.number)):
                    cost = _measured(row.configuration.settings.model, device)
        except Exception as error:
            # A user's network may fail in any way at this size, which must not lose a sweep's results.
            logger.warning("The cost of %s cannot be measured: %s", row.label, first_line(error))
        else:
            writer.append(CostMeasured(numbers=group, cost=cost))
    progress("Measuring the models' costs", len(groups), len(groups))


def _model_key(record: Record, number: int) -> Hashable:
    """A row that `evaluate --add` brought has its own code, whose names may be those of the run's."""
    row = record.configurations[number]
    model = json.dumps(row.configuration.settings.model, sort_keys=True)
    return model, row.configuration.is_external and number


def _measured(model: Options, device: str | None) -> Cost:
    with torch.random.fork_rng(devices=[]):
        dehazer = build_model(costliest(model))
    return Cost(
        parameters=dehazer.parameter_count(),
        macs=count_macs(dehazer),
        latency=median_latency(dehazer, best_device()) if device else None,
        device=device,
    )
