"""Finds the scores that a run's finished rows lack: those of the test split, and those of further metrics."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lightning_modules.jobs.schema import ImageScores
from sweeps.analysis.contenders import counted_results
from sweeps.analysis.means import Split, whole_sources
from sweeps.record.additions import HAZY_TEST_JOB, HAZY_VAL_JOB
from sweeps.record.entries import Trial
from sweeps.record.record import Record


@dataclass
class Rescoring:
    """One pass of a model over images that it has been scored on before, for the metrics that it lacks."""

    job: str
    """The job that gains the scores."""
    trial: Trial | None
    """The trial whose checkpoint is scored. None stands for the hazy input."""
    split: Split
    metrics: dict[str, list[str]]
    """The missing metrics, by source."""


def counted_trials(record: Record, number: int) -> list[Trial]:
    """The trials that a row's scores are averaged over."""
    return [record.trials[number][seed] for seed in counted_results(record, number)]


def untested_trials(record: Record, numbers: Iterable[int]) -> list[Trial]:
    return [
        trial
        for number in numbers
        for trial in counted_trials(record, number)
        if trial.seed not in record.test_results(number)
    ]


def rescorings(
    record: Record, numbers: Iterable[int], metrics: Sequence[str], split: Split
) -> list[Rescoring]:
    """What these rows and the hazy input lack of `metrics`, on the images that a table of `split` shows."""
    trials = [trial for number in numbers for trial in counted_trials(record, number)]
    found = {}
    for trial in (None, *trials):
        for job, part, scores in _shown_scores(record, trial, split):
            missing = {
                source: [name for name in _usable(record, source, metrics) if name not in scored]
                for source, scored in record.additions.extended(job, scores).items()
                if source in record.header.sources  # A detector's scores are stored like a source's.
            }
            if missing := {source: names for source, names in missing.items() if names}:
                # The seeds of a model that needs no training share one job.
                found[job] = Rescoring(job, trial, part, missing)
    return list(found.values())


def _usable(record: Record, source: str, metrics: Sequence[str]) -> list[str]:
    """Hazy photos are scored only by the metrics that need no reference."""
    is_paired, known = record.header.sources[source].paired, record.additions.metrics
    return [name for name in metrics if is_paired or not known[name].needs_reference]


def _shown_scores(
    record: Record, trial: Trial | None, split: Split
) -> Iterator[tuple[str, Split, ImageScores]]:
    """Each job whose scores the table shows. `role: test` sources are scored along with validation."""
    job = trial.jobs[-1] if trial else HAZY_VAL_JOB
    scores = record.outcomes[job].scores if trial else record.header.hazy
    if split == "val":
        yield job, "val", scores
        return
    yield job, "val", {name: scores[name] for name in whole_sources(record.header)}
    if trial is None and HAZY_TEST_JOB in record.outcomes:
        yield HAZY_TEST_JOB, "test", record.outcomes[HAZY_TEST_JOB].scores
    elif trial and (outcome := record.test_results(trial.number).get(trial.seed)):
        yield record.tests[trial.number][trial.seed].jobs[-1], "test", outcome.scores
