"""A paper's table: methods down the side, a group of columns for each dataset, and a caption."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import stdev
from typing import Literal

from data_shards.errors import InputError, unknown
from lightning_modules.jobs.schema import ImageScores, Means
from sweeps.analysis.comparability import common_header
from sweeps.analysis.contenders import Contender
from sweeps.analysis.costs import COSTS, comparable_costs, describe_costs
from sweeps.analysis.means import Split, hazy_scores, shared_means, whole_sources
from sweeps.analysis.selection import choose, methods
from sweeps.record.entries import Header
from sweeps.record.record import Record
from sweeps.reporting.afterwards import Wanted
from sweeps.reporting.paper.caption import describe_images, describe_seeds, describe_training, metric_title


@dataclass
class Cell:
    text: str = ""
    deviation: str = ""
    place: int | None = None
    """1 for the best value in its column, and 2 for the second best."""


@dataclass
class Column:
    title: str
    cells: list[Cell]
    """One for the hazy input, and then one per method."""
    group: str = ""
    better: Literal["higher", "lower"] | None = None
    is_text: bool = False


@dataclass
class Table:
    columns: list[Column]
    caption: str
    protocol: list[str]
    """How each metric was computed."""

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each run of columns under one heading, with its length."""
        return [(name, len(list(each))) for name, each in groupby(column.group for column in self.columns)]


def build_table(records: Sequence[Record], wanted: Wanted, hide: Collection[str]) -> Table:
    header = common_header(records)
    if wanted.split == "val" and not header.is_validated:
        raise InputError(f"{records[0].folder} has no validation scores. Use --split test once it has ended.")
    if not (shown := methods(header, choose(records, wanted.rows, wanted.top))):
        raise InputError(f"no trial in {records[0].folder} has finished. See `hazesweep status`.")
    rows = [method.row for method in shown]
    repeats = [_repeats(header, row, wanted.split) for row in rows]
    by_seed = [[shared_means(header, [scores]) for scores in each] for each in repeats]
    hazy = hazy_scores(header, records, wanted.split)
    by_seed.insert(0, [shared_means(header, [hazy])])
    scored = _scored(header, by_seed, wanted.split)
    settings = list(shown[0].settings)
    known = [*header.protocol.metrics, *(name for each in scored for name in each), *settings]
    for name in hide:
        if name not in (*known, *map(".".join, scored)):
            raise unknown("column", name, dict.fromkeys(known))
    scored = [each for each in scored if {*each, ".".join(each)}.isdisjoint(hide)]
    if not (scored := _worth_showing(header, records, scored, by_seed, wanted.metrics)):
        raise InputError("the table has no scores to show. Hide less, or see the warnings above.")
    settings = [path for path in settings if path not in hide]
    columns = [Column("Method", [Cell("Hazy input"), *(Cell(each.name) for each in shown)], is_text=True)]
    for path in settings:
        columns.append(Column(path, [Cell(), *(Cell(each.settings[path]) for each in shown)], is_text=True))
    columns += [_score_column(header, source, metric, by_seed) for source, metric in scored]
    costs = comparable_costs(rows)
    for name in wanted.costs:
        cells = [Cell(COSTS[name].text(getattr(cost, name, None))) for cost in costs]
        columns.append(Column(f"{COSTS[name].label} ({COSTS[name].unit})", [Cell(), *cells]))
    counts = [len(each) for each in repeats]
    if len({count for count, row in zip(counts, rows, strict=True) if row.configuration.settings.stages}) > 1:
        cells = [
            Cell(str(n) if row.configuration.settings.stages else "")
            for n, row in zip(counts, rows, strict=True)
        ]
        columns.append(Column("Seeds", [Cell(), *cells]))
    sources = list(dict.fromkeys(source for source, _ in scored))
    sentences = [
        describe_images(header, records, wanted.split, sources),
        describe_training(header, rows, "mixture" in settings),
        describe_seeds(rows, counts, wanted.split),
        "The best mean is in bold, and the second best is underlined." if len(rows) > 1 else "",
        describe_costs(wanted.costs, next((cost.device for cost in costs if cost and cost.device), None)),
    ]
    metrics = dict.fromkeys(metric for _, metric in scored if metric in header.protocol.metrics)
    protocol = [f"{metric_title(name)}: {header.protocol.convention(name)}." for name in metrics]
    if header.protocol.detection:
        protocol.append(f"Detection: {header.protocol.detection.convention}.")
    protocol.append("Each model is scored at its last checkpoint, with its EMA weights if it has them.")
    return Table(columns, " ".join(filter(None, sentences)), protocol)


def _repeats(header: Header, row: Contender, split: Split) -> list[ImageScores]:
    """The row's scores on each seed. A model that the run did not train has only one, whatever the seed."""
    repeats = list(row.scores.values())
    if split == "test":
        whole = whole_sources(header)
        repeats = [
            (row.tests[seed].scores if row.tests else {}) | {name: each[name] for name in whole}
            for seed, each in row.scores.items()
            if seed in row.tests or not row.tests
        ]
    return repeats if row.configuration.settings.stages else repeats[:1]


def _scored(header: Header, by_seed: Iterable[Sequence[Means]], split: Split) -> list[tuple[str, str]]:
    """The source and metric of each column, in the order of the sweep file."""
    found = {
        (source, metric): None
        for repeats in by_seed
        for means in repeats
        for source in means
        for metric in means[source]
        if split == "test" or source not in whole_sources(header)
    }
    places = {name: place for place, name in enumerate(header.sources)}
    return sorted(found, key=lambda each: places.get(each[0], len(places)))


def _worth_showing(
    header: Header,
    records: Sequence[Record],
    scored: Sequence[tuple[str, str]],
    by_seed: Sequence[Sequence[Means]],
    asked: Collection[str],
) -> list[tuple[str, str]]:
    """Leave out two kinds of column, unless their metric was asked for.

    One is a no-reference score of pairs, if the metric is there for the table's hazy photos. The other is a
    metric that an earlier command added for only some of these rows.
    """
    photos = {name for name, source in header.sources.items() if not source.paired}
    for_photos = {metric for source, metric in scored if source in photos}
    partial = {
        metric
        for source, metric in scored
        if any(metric in record.additions.metrics for record in records)
        and not all(metric in means.get(source, ()) for repeats in by_seed for means in repeats)
    }
    return [
        (source, metric)
        for source, metric in scored
        if metric in asked or not (metric in partial or (metric in for_photos and source not in photos))
    ]


def _score_column(header: Header, source: str, metric: str, by_seed: Sequence[Sequence[Means]]) -> Column:
    values = [
        [means[source][metric] for means in repeats]
        if all(metric in means.get(source, ()) for means in repeats)
        else []
        for repeats in by_seed
    ]
    digits = 4 if all(abs(value) < 1.5 for each in values for value in each) else 2
    cells = [
        Cell(f"{sum(each) / len(each):z.{digits}f}", f"{stdev(each):.{digits}f}" if len(each) > 1 else "")
        if each
        else Cell()
        for each in values
    ]
    is_higher = metric not in header.protocol.metrics or header.protocol.metrics[metric].higher_is_better
    # Places go by the printed value, so that two equal numbers are never marked differently.
    if len(rivals := [cell for cell in cells[1:] if cell.text]) > 1:
        best = sorted({cell.text for cell in rivals}, key=float, reverse=is_higher)[:2]
        for cell in rivals:
            cell.place = best.index(cell.text) + 1 if cell.text in best else None
    return Column(metric_title(metric), cells, source, "higher" if is_higher else "lower")
