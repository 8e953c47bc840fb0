"""Drops a table's unfinished trials, using the state columns that Optuna, W&B and Ray Tune export."""

import re
from collections import Counter
from collections.abc import Sequence

from data_shards.common.csv_rows import Row
from data_shards.errors import InputError
from sweeps.analysis.table_numbers import Numbers

_STATE_TITLE = re.compile(r"_?((run|trial|job)[ _./]?)?(state|status)")
FINISHED = {"complete", "completed", "finished", "terminated", "succeeded", "success", "done", "ok"}
UNFINISHED = {
    *("pruned", "fail", "running", "waiting"),  # Optuna
    *("crashed", "failed", "killed", "pending", "preempted", "preempting"),  # W&B
    *("error", "paused"),  # Ray Tune
    *("branch", "diverged", "floor", "held", "out_of_memory", "skipped"),  # Our own leaderboard
    *("aborted", "canceled", "cancelled", "early_stopped", "errored", "incomplete", "interrupted"),
    *("queued", "scheduled", "stopped", "timeout", "unfinished"),
}


def finished_rows(rows: Sequence[Row], titles: Sequence[str]) -> tuple[list[Row], list[str]]:
    """The rows of trials that finished, and notes that count the others."""
    kept, notes = list(rows), list[str]()
    for index, title in enumerate(titles):
        if _STATE_TITLE.fullmatch(title.casefold()):
            kept = _by_state(kept, index, title, notes)
    names = [title.casefold() for title in titles]
    # Ray Tune's results have no state, and `done` misleads: it is true for a trial that the scheduler
    # stopped, and false for a function that ran to its end.
    if "training_iteration" in names:
        kept = _by_iterations(kept, titles, names.index("training_iteration"), notes)
    elif "done" in names:
        done = [row for row in kept if row[1][names.index("done")].casefold() in ("true", "1", "yes")]
        if 0 < len(done) < len(kept):
            notes.append(f"Left out {len(kept) - len(done)} row(s) that did not finish: done is not true.")
            kept = done
    return kept, notes


def _by_state(rows: list[Row], index: int, title: str, notes: list[str]) -> list[Row]:
    # Optuna's own enum prints as `TrialState.COMPLETE`.
    written = (cells[index].casefold().removeprefix("trialstate.").rstrip(".") for _, cells in rows)
    states = [re.sub(r"[ -]", "_", state) for state in written]
    known = FINISHED | UNFINISHED
    if known.isdisjoint(states):
        return rows
    for (where, cells), state in zip(rows, states, strict=True):
        if state and state not in known:
            raise InputError(
                f"{where}: {title} is '{cells[index]:.40}', which does not say whether the trial finished. "
                "Write finished or failed there, or remove the column."
            )
    # Some people mark only the trials that went wrong.
    finished = FINISHED if FINISHED.intersection(states) else {""}
    if left_out := Counter(state or "empty" for state in states if state not in finished):
        counts = ", ".join(f"{count} {state}" for state, count in left_out.most_common())
        notes.append(f"Left out {left_out.total()} row(s) that did not finish, by their {title}: {counts}.")
    return [row for row, state in zip(rows, states, strict=True) if state in finished]


def _by_iterations(rows: list[Row], titles: Sequence[str], index: int, notes: list[str]) -> list[Row]:
    iterations = Numbers(rows, titles, [index])
    # A count has no decimals, so the mark in `1,250` separates thousands.
    counts = iterations.values[:, 0]
    for cell in iterations.unclear:
        counts[cell.position[0]] *= 1000
    last = max((count for count in counts if count >= 0), default=None)
    kept = [row for row, count in zip(rows, counts, strict=True) if last in (None, count)]
    if len(kept) < len(rows):
        notes.append(
            f"Left out {len(rows) - len(kept)} row(s) that did not finish: their {titles[index]} is below "
            f"{last:.0f}. If the trials were meant to differ in length, remove that column."
        )
    return kept
