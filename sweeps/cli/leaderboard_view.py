"""A leaderboard for reading."""

import shutil
import sys

from lightning_modules.settings import Means
from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.cli.output import duration, print_json, print_table, setting

MOST_PARAMS = 5
WIDTH_PER_COLUMN = 9


def print_leaderboard(board: Leaderboard, format: str) -> None:
    if format == "json":
        print_json(board.rows)
        return
    paths = list(dict.fromkeys(path for row in board.rows for path in row.params))
    # Named rows may each set something else, and their names already say what.
    paths = (
        paths
        if len(paths) <= MOST_PARAMS
        else [path for path in paths if all(path in row.params for row in board.rows)]
    )
    scored = [(source, metric) for source, metrics in board.hazy_metrics.items() for metric in metrics]
    if sys.stdout.isatty() and shutil.get_terminal_size().columns < WIDTH_PER_COLUMN * (
        len(paths) + len(scored) + 6
    ):
        scored = [(source, metric) for source, metric in scored if metric == board.metric]
    lines = [
        [
            str(place) if row.score is not None else "",
            row.trial,
            *(setting(row.params[path]) if path in row.params else "" for path in paths),
            row.status.replace("_", " ") if row.score is None else _number(row.score),
            _gap(row),
            *_scores(row.metrics, scored),
            duration(row.seconds),
        ]
        for place, row in enumerate(board.rows, 1)
    ]
    lines.append(
        [
            "",
            "hazy input",
            *[""] * len(paths),
            _number(board.hazy_score),
            "",
            *_scores(board.hazy_metrics, scored),
            "",
        ]
    )
    headers = [
        "#",
        "trial",
        *(path.replace(".", ".\n", 1) for path in paths),
        "score",
        "behind",
        *(f"{source}\n{metric}" for source, metric in scored),
        "time",
    ]
    print(f"{board.name}: {board.objective}\n")
    print_table(headers, lines, text_columns=range(1, 2 + len(paths)))
    print(f"\n{board.verdict}")
    if gaps := [row.gap for row in board.rows if row.gap and row.gap.high is not None]:
        seeds = " and seeds" if gaps[0].covers_seeds else ", for this one seed"
        print(f"± is a paired 95% interval over scenes{seeds}.")
    print(f"Scored at the last checkpoint (its moving average if `ema` is set), on {board.protocol}.")
    for row in board.rows:
        if row.message:
            print(f"{row.trial}: {row.status.replace('_', ' ')}: {row.message.splitlines()[-1]}")


def _number(value: float) -> str:
    return f"{value:.4f}" if abs(value) <= 1 else f"{value:.2f}"


def _scores(means: Means, scored: list[tuple[str, str]]) -> list[str]:
    return [_number(means[source][metric]) if means else "" for source, metric in scored]


def _gap(row: Row) -> str:
    if row.gap is None or row.score is None:
        return ""
    digits = 4 if abs(row.score) <= 1 else 2
    reach = "" if row.gap.high is None else f"±{row.gap.high - row.gap.behind:.{digits}f}"
    return f"{row.gap.behind:.{digits}f}{reach}"
