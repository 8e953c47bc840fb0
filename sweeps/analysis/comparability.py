"""Checks that several runs were scored in the same way, before they are ranked together."""

from collections.abc import Iterator, Sequence

from data_shards.errors import InputError
from sweeps.analysis.objective import (
    describe_objective,
    is_detected,
    objective_sources,
    source_weights,
    validated_sources,
)
from sweeps.record.entries import Header
from sweeps.record.record import Record


def common_header(records: Sequence[Record]) -> Header:
    """The first run's header and added metrics, less the metrics and test sources that some runs lack."""
    first = records[0].header
    for other in records[1:]:
        if difference := next(_differences(records[0], other), None):
            raise InputError(
                f"{records[0].folder} and {other.folder} cannot be ranked together: {difference}. "
                "List them one at a time, or add one run's winner to the other's leaderboard with "
                "`hazesweep evaluate RUN OTHER --add NAME`."
            )
    headers = [record.header for record in records]
    known = [record.header.protocol.metrics | record.additions.scored_metrics for record in records]
    metrics = {
        name: metric
        for name, metric in known[0].items()
        if all(name in each and each[name].convention == metric.convention for each in known)
    }
    sources = {
        name: source
        for name, source in first.sources.items()
        if all(name in each.sources and each.sources[name].checksum == source.checksum for each in headers)
        and len({record.tiles.get(name) for record in records}) == 1
    }
    is_shared = all(each.protocol.detection == first.protocol.detection for each in headers)
    detection = first.protocol.detection if is_shared else None
    protocol = first.protocol.model_copy(update={"metrics": metrics, "detection": detection})
    return first.model_copy(update={"sources": sources, "protocol": protocol})


def _differences(first: Record, second: Record) -> Iterator[str]:
    one, other = first.header, second.header
    names, other_names = (sorted(validated_sources(header)) for header in (one, other))
    if names != other_names:
        yield f"one is scored on {', '.join(names)} and the other on {', '.join(other_names)}"
    for name in names:
        ours, theirs = one.sources[name], other.sources[name]
        if (ours.checksum, ours.images) != (theirs.checksum, theirs.images):
            yield f"the images or splits of {name} differ"
        if first.tiles.get(name) != second.tiles.get(name):
            sides = (each.tiles.get(name) for each in (first, second))
            ways = [f"in tiles of {side} pixels" if side else "whole" for side in sides]
            yield f"one scored the images of {name} {ways[0]}, and the other {ways[1]}"
    if _objective(one) != _objective(other):
        yield f"one's objective is {describe_objective(one)}, and the other's is {describe_objective(other)}"
    if one.protocol.resize != other.protocol.resize:
        yield f"their `resize` differs, {one.protocol.resize or 'none'} and {other.protocol.resize or 'none'}"
    if is_detected(one) and one.protocol.detection != other.protocol.detection:
        yield "their `detection` differs, in its photos, its detector or its settings"
    if one.protocol.convention(one.objective.metric) != other.protocol.convention(one.objective.metric):
        yield f"they compute {one.objective.metric} in different ways"


def _objective(header: Header) -> object:
    """A value that compares equal for the same objective, however its weights were written."""
    weights = source_weights(header.objective, objective_sources(header)) or {}
    return header.objective.metric, {name: round(weight, 9) for name, weight in weights.items()}
