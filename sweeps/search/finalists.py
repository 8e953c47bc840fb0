"""The rows that are repeated on fresh seeds, and then scored on the test split."""

from sweeps.analysis.certainty import gaps_to_first
from sweeps.analysis.objective import row_score, sign
from sweeps.record.record import Record

MAX_FINALISTS = 3


def choose_finalists(record: Record) -> list[int]:
    """The best two, and the third unless it is clearly behind. Only the search's own seeds choose."""
    scores = {
        number: row_score(record, number) for number in record.configurations if record.is_ranked(number)
    }
    best = sorted(scores, key=lambda number: -sign(record.header) * (scores[number] or 0))[:MAX_FINALISTS]
    if len(best) < 2:
        return []
    rows = [{seed: outcome.scores for seed, outcome in record.results(number).items()} for number in best]
    gaps = gaps_to_first(record.header, rows, contenders=len(scores))
    return best[:2] + [number for number, gap in zip(best[2:], gaps[2:], strict=True) if not gap.is_clear]
