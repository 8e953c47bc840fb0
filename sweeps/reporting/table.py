"""A leaderboard as columns of text, for the terminal and the report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from lightning_modules.jobs.detection_task import DETECTION_METRICS
from sweeps.analysis.certainty import RISK
from sweeps.analysis.costs import COSTS, describe_costs
from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.common.text import duration, printable, setting

MAX_SETTINGS = 5
Kind = Literal[
    "rank",
    "trial",
    "setting",
    "score",
    "gap",
    "source",
    "asked",
    "other metric",
    "cost",
    "seeds",
    "steps",
    "time",
]


@dataclass
class Column:
    kind: Kind
    header: tuple[str, ...]
    cells: list[str]
    """One cell per row, and a last one for the hazy input."""

    @property
    def name(self) -> str:
        return ("" if self.kind == "setting" else " ").join(self.header)

    @property
    def is_text(self) -> bool:
        return self.kind in ("trial", "setting")


def columns(board: Leaderboard, rows: Sequence[Row]) -> list[Column]:
    """The leaderboard's columns for these rows, leaving out those that would be empty."""
    digits = decimals(board, board.metric)
    is_test = board.split == "test"
    found = []

    def add(kind: Kind, header: tuple[str, ...], cells: Iterable[str], hazy: str = "") -> None:
        column = Column(kind, header, [*map(printable, cells), hazy])
        if any(column.cells):
            found.append(column)

    def add_scores(kind: Kind, source: str, metric: str) -> None:
        places = decimals(board, metric)
        every = (*(row.metrics for row in rows), board.hazy_metrics)
        *cells, hazy = (number(means.get(source, {}).get(metric), places) for means in every)
        add(kind, (printable(source), metric), cells, hazy)

    add("rank", ("#",), ("" if row.rank is None else "=1" if row.tied else str(row.rank) for row in rows))
    add("trial", ("trial",), (f"{row.trial} {_marks(board, row)}".rstrip() for row in rows), "hazy input")
    for path in setting_paths(rows) if board.differing is None else board.differing:
        cells = (setting(row.params[path]) if path in row.params else "" for row in rows)
        add("setting", tuple(printable(path).replace(".", ".\n", 1).split("\n")), cells)
    scores = (number(row.score, digits) if row.rank else row.status.replace("_", " ") for row in rows)
    add("score", ("test", "score") if is_test else ("score",), scores, number(board.hazy_score, digits))
    if is_test:
        add("score", ("val", "score"), (number(row.validation_score, digits) for row in rows))
    add("gap", ("val", "behind") if is_test else ("behind",), (_gap(row, digits) for row in rows))
    for source, metrics in board.hazy_metrics.items():
        for metric in metrics:
            other: Kind = "asked" if metric in board.asked else "other metric"
            add_scores("source" if metric in (board.metric, "map50") else other, source, metric)
    if not is_test:
        add("score", ("test", "score"), (number(row.test_score, digits) for row in rows))
    for name in (name for name in COSTS if name in board.asked):
        add(
            "cost",
            (COSTS[name].label, f"({COSTS[name].unit})"),
            (COSTS[name].text(getattr(row, name)) for row in rows),
        )
    if any(len(row.seeds) > 1 for row in rows):
        add("seeds", ("seeds",), (str(len(row.seeds)) for row in rows))
    if len({row.steps for row in rows}) > 1:
        add("steps", ("steps",), (f"{row.steps:,}" for row in rows))
    add("time", ("time",), (duration(row.seconds) for row in rows))
    return found


def notes(board: Leaderboard, rows: Sequence[Row]) -> list[str]:
    """The notes under the table, which explain its marks and how the scores were computed."""
    marks = {
        "=1 tied: the gap to the leader is within the noise": any(row.tied for row in rows),
        "* finalist: repeated on fresh seeds, and so ranked ahead of the rest": any(r.finalist for r in rows),
        "P Pareto front: no other row is as good on every source": any("P" in _marks(board, r) for r in rows),
    }
    found = [f"{mark}." for mark, used in marks.items() if used]
    if intervals := [row.gap for row in rows if row.gap and row.gap.high is not None]:
        noise = "scenes and seeds" if intervals[0].covers_seeds else "scenes only, for this one seed"
        found.append(f"behind: the gap to the leader on shared seeds ({1 - RISK:.0%} interval over {noise}).")
    if any(row.status == "pruned" for row in rows):
        found.append("pruned: stopped early, because it scored below the median of the others at that step.")
    if any(row.status == "branch" for row in rows):
        found.append("A branch tries a mixture for the last part of training only, and is never ranked.")
    if any(row.test for row in rows):
        is_spoilt = any(row.searched_after_test for row in board.rows)
        found.append(
            "Trials were added after the test split was scored, so test scores may be optimistic."
            if is_spoilt
            else "The test split was scored after the ranking was final, and did not affect it."
        )
    device = next((row.latency_device for row in rows if row.latency_device), None)
    found += filter(None, [describe_costs(board.asked, device)])
    return [*found, f"Scored at the last checkpoint (its EMA weights, if ema is set), on {board.protocol}."]


def title(board: Leaderboard) -> str:
    direction = "" if board.higher_is_better else " (lower is better)"
    order = "test scores, in the order of " if board.split == "test" else ""
    return printable(f"{board.name}: {order}{board.objective}{direction}")


def setting_paths(rows: Sequence[Row]) -> list[str]:
    paths = list(dict.fromkeys(path for row in rows for path in row.params))
    if len(paths) <= MAX_SETTINGS:
        return paths
    # Named rows may each override different settings, so show only the settings that most rows have.
    return [path for path in paths if 2 * sum(path in row.params for row in rows) > len(rows)]


def decimals(board: Leaderboard, metric: str) -> int:
    """The decimal places to show: four for a metric between 0 and 1, like SSIM, and otherwise two."""
    return (
        4 if all(abs(means[metric]) <= 1 for means in board.hazy_metrics.values() if metric in means) else 2
    )


def number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:z.{digits}f}"


def _marks(board: Leaderboard, row: Row) -> str:
    has_rivals = len(board.rows) > 1 and board.rows[1].rank is not None
    has_front = len(row.delivered) > 1 and has_rivals and board.metric not in DETECTION_METRICS
    return "*" * row.finalist + "P" * (row.pareto and has_front)


def _gap(row: Row, digits: int) -> str:
    if row.gap is None:
        return ""
    reach = "" if row.gap.high is None else f"±{number(row.gap.high - row.gap.behind, digits)}"
    return number(row.gap.behind, digits) + reach
