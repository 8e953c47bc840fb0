"""The last step of a search: repeat the rows that could still win, then score the best of them on test."""

import math
from collections.abc import Iterable, Iterator, Sequence

from sweeps.analysis.certainty import gaps_to_first
from sweeps.analysis.contenders import Contender, are_near_identical, can_repeat, gaps, line_up, rivals
from sweeps.analysis.objective import row_score, sign, tolerance
from sweeps.analysis.repeats import FIRST_REPEATS, MAX_FINALISTS, repeats_vary, runs_spent, stops
from sweeps.record.entries import Entry, Finalists
from sweeps.record.record import Record
from sweeps.search.base import Request

UNKNOWN_SEED_NOISE = 3
"""On one seed, an interval covers only the scenes. It is widened this much before a row is ruled out."""

Repeat = tuple[int, int]
"""A configuration's number, and a fresh seed."""


def confirm_and_test(record: Record, seeds: list[int]) -> Iterator[list[Request] | Entry]:
    """Yield from this in `Search.ask` once the search's own trials have ended. No `seeds` turns it off."""
    if not seeds:
        return

    def requests(repeats: Iterable[Repeat]) -> list[Request]:
        return [
            Request(record.configurations[number].configuration, seed, "confirm", 1 + seeds.index(seed))
            for number, seed in repeats
        ]

    first = Finalists(numbers=choose_finalists(record), seeds=seeds)
    opening = _missing(record, first.numbers, seeds[:FIRST_REPEATS] if repeats_vary(record) else seeds)
    is_new = opening or not (first.numbers and record.finalists.numbers) or record.finalists.seeds != seeds
    if is_new and first != record.finalists and (first.numbers or record.finalists.numbers):
        yield first
        return
    unfinished = [
        (number, seed)
        for number in filter(record.is_ranked, record.configurations)
        for seed, trial in record.trials[number].items()
        if trial.purpose == "confirm" and seed in seeds and record.trial_status(trial) != "finished"
    ]
    if opening or unfinished or not first.numbers:
        yield requests(unfinished + opening)
        return
    ranked = line_up([record])[0]
    if repeats_vary(record) and (more := _next_repeats(record, ranked, seeds)):
        yield requests(more)
        return
    # The test split must choose nothing, so it waits until the order of the finalists is fixed.
    best = [each for each in ranked if each.finalist][:MAX_FINALISTS]
    if (numbers := {each.number for each in best}) != set(record.finalists.numbers):
        yield Finalists(numbers=sorted(numbers), seeds=seeds)
    elif record.header.has_test_split:
        yield [
            Request(each.configuration, seed, "test", record.folds[seed])
            for each in best
            if not each.configuration.is_external
            for seed in record.ranked_results(each.number)
        ]


def choose_finalists(record: Record) -> list[int]:
    """The best two configurations, and the third unless it is clearly behind. Fresh seeds do not count.

    A mixture that is near-identical to a better one is passed over, unless no other rival is left.
    """
    ranked = best_first(record, filter(record.is_ranked, record.configurations))
    if len(ranked) < 2:
        return []
    settings = {number: record.configurations[number].configuration.settings for number in ranked}
    best: list[int] = []
    for number in ranked:
        if len(best) < MAX_FINALISTS and not any(
            are_near_identical(settings[number], settings[better]) for better in best
        ):
            best.append(number)
    if len(best) < MAX_FINALISTS:
        return best if len(best) > 1 else ranked[:2]
    first, third = (
        {seed: outcome.scores for seed, outcome in record.results(number).items()} for number in best[::2]
    )
    headers = {seed: record.header_for(seed) for seed in first}
    if first.keys().isdisjoint(third):
        return best
    gap = gaps_to_first(record.header, [first, third], len(ranked), headers)[1]
    reach = math.inf if gap.low is None else gap.behind - gap.low
    return best[:2] if gap.behind > reach * (1 if gap.covers_seeds else UNKNOWN_SEED_NOISE) else best


def _next_repeats(record: Record, ranked: Sequence[Contender], seeds: list[int]) -> list[Repeat]:
    """Double the repeats of each rival that could be ahead by more than the tolerance, while runs are left.

    The rival that could be furthest ahead goes first. The leader gets every seed that a rival gets.
    """
    leader, wanted = ranked[0], tolerance(record.header)
    risks = [
        (-gap.low, row.number)
        for row, gap in rivals(ranked, gaps(record.header, ranked))
        if gap.low is not None and -gap.low > wanted and can_repeat(leader, row)
    ]
    left = MAX_FINALISTS * len(seeds) - runs_spent(record)
    chosen: dict[Repeat, None] = {}
    for _, number in sorted(risks, reverse=True):
        lacking = (_missing(record, [leader.number, number], seeds[:count]) for count in stops(len(seeds)))
        if len(more := chosen | dict.fromkeys(next(filter(None, lacking), []))) <= left:
            chosen = more
    return list(chosen)


def _missing(record: Record, numbers: Iterable[int], seeds: list[int]) -> list[Repeat]:
    """The trials of these configurations on these seeds that the record lacks. An added model needs none."""
    trained = (number for number in numbers if not record.configurations[number].configuration.is_external)
    return [(number, seed) for number in trained for seed in seeds if seed not in record.trials[number]]


def best_first(record: Record, numbers: Iterable[int]) -> list[int]:
    """Those of these configurations that have finished, in the order of their scores."""
    scores = {number: score for number in numbers if (score := row_score(record, number)) is not None}
    return sorted(scores, key=lambda number: -sign(record.header) * scores[number])
