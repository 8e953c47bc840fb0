"""Averages scores over images and seeds, for the sources and metrics that a table shows."""

from collections.abc import Collection, Sequence
from typing import Literal

from lightning_modules.jobs.detection_task import DETECTION, DETECTION_METRICS
from lightning_modules.jobs.schema import ImageScores, Means
from sweeps.record.additions import HAZY_TEST_JOB, HAZY_VAL_JOB
from sweeps.record.entries import Header
from sweeps.record.record import Record

Split = Literal["val", "test"]


def whole_sources(header: Header) -> list[str]:
    """The `role: test` sources. Every trial scores all of them, along with its validation images."""
    return [name for name, source in header.sources.items() if source.role == "test"]


def hazy_scores(header: Header, records: Sequence[Record], split: Split) -> ImageScores:
    """The hazy input's scores, under the added metrics too."""
    scores = records[0].additions.extended(HAZY_VAL_JOB, header.hazy)
    if split == "val":
        return scores
    tested = (
        each.additions.extended(HAZY_TEST_JOB, each.outcomes[HAZY_TEST_JOB].scores)
        for each in records
        if HAZY_TEST_JOB in each.outcomes
    )
    return next(tested, {}) | {name: scores[name] for name in whole_sources(header)}


def shared_means(header: Header, repeats: Sequence[ImageScores]) -> Means:
    """Average over images and seeds, for the sources and metrics of `header` that every seed has."""
    shared: dict[str, Collection[str]] = dict.fromkeys(header.sources, header.protocol.metrics)
    if header.protocol.detection:
        shared[DETECTION] = DETECTION_METRICS
    means: Means = {}
    for source, metrics in shared.items():
        if scored := [scores[source] for scores in repeats if source in scores]:
            means[source] = {
                metric: sum(sum(each[metric]) / len(each[metric]) / len(scored) for each in scored)
                for metric in metrics
                if all(metric in each for each in scored)
            }
    return means
