"""The schedule of repeats on fresh seeds, which the search, the intervals and the advice share."""

from sweeps.record.record import Record

MAX_FINALISTS = 3
"""Confirmation costs at most this many runs for each of the `search.confirm` fresh seeds."""
FIRST_REPEATS = 2


def stops(confirm: int) -> list[int]:
    """The numbers of fresh seeds after which a row's repeats may stop: 2, 4, 8 and so on, up to `confirm`."""
    doubled = (FIRST_REPEATS * 2**power for power in range(confirm.bit_length()))
    return [*(count for count in doubled if count < confirm), confirm]


def repeats_vary(record: Record) -> bool:
    """Whether rows may have different numbers of fresh seeds.

    A run of format 1 recorded no folds, and queued all its fresh seeds at once for all its finalists.
    """
    return any(record.folds.values()) or any(seed not in record.folds for seed in record.finalists.seeds)


def looks(record: Record) -> int:
    """How many chances the confirmation had to stop early, or at its end."""
    return len(stops(len(record.finalists.seeds))) if repeats_vary(record) else 1


def runs_spent(record: Record) -> int:
    """The number of trials on fresh seeds that the record holds."""
    return sum(trial.purpose == "confirm" for seeds in record.trials.values() for trial in seeds.values())
