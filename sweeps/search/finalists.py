"""The last step of a search: repeat the best configurations on fresh seeds, then score them on test."""

from collections.abc import Iterable, Iterator

from sweeps.analysis.certainty import gaps_to_first
from sweeps.analysis.objective import row_score, sign
from sweeps.record.entries import Entry, Finalists
from sweeps.record.record import Record
from sweeps.search.base import Request, have_ended

MAX_FINALISTS = 3


def confirm_and_test(record: Record, seeds: list[int]) -> Iterator[list[Request] | Entry]:
    """Yield from this in `Search.ask` once the search's own trials have ended. No `seeds` turns it off."""
    if not seeds:
        return
    finalists = Finalists(numbers=choose_finalists(record), seeds=seeds)
    if finalists != record.finalists and (finalists.numbers or record.finalists.numbers):
        yield finalists
    chosen = {number: record.configurations[number].configuration for number in finalists.numbers}
    trained = {number: each for number, each in chosen.items() if not each.is_external}
    repeats = [Request(each, seed, "confirm") for each in trained.values() for seed in seeds]
    yield repeats
    # The test split must choose nothing, so it waits until the order of the finalists is fixed.
    crashed = any(trial.purpose == "confirm" for number in trained for trial in record.crashes(number))
    if record.header.has_test_split and have_ended(record, repeats) and not crashed:
        yield [
            Request(each, seed, "test") for n, each in trained.items() for seed in record.ranked_results(n)
        ]


def choose_finalists(record: Record) -> list[int]:
    """The best two configurations, and the third unless it is clearly behind. Fresh seeds do not count."""
    ranked = best_first(record, filter(record.is_ranked, record.configurations))
    if len(best := ranked[:MAX_FINALISTS]) < 2:
        return []
    scores = [{seed: outcome.scores for seed, outcome in record.results(number).items()} for number in best]
    gaps = gaps_to_first(record.header, scores, contenders=len(ranked))
    return best[:2] + [number for number, gap in zip(best[2:], gaps[2:], strict=True) if not gap.is_clear]


def best_first(record: Record, numbers: Iterable[int]) -> list[int]:
    """Those of these configurations that have finished, in the order of their scores."""
    scores = {number: score for number in numbers if (score := row_score(record, number)) is not None}
    return sorted(scores, key=lambda number: -sign(record.header) * scores[number])
