"""The report: one HTML page that embeds its styles, script and pictures, and makes no network request."""

import base64
import hashlib
import re
from collections import Counter
from importlib import resources
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeps.analysis.agreement import describe_agreement
from sweeps.analysis.leaderboard import Leaderboard, Row
from sweeps.analysis.objective import pair_metric, sign, tolerance
from sweeps.analysis.peers import Peers
from sweeps.analysis.recommendation import Recommendation
from sweeps.analysis.recommending import recommend_run
from sweeps.common.text import duration, gpu_hours_line, setting
from sweeps.record.record import Record
from sweeps.reporting import chart, table, ternary
from sweeps.reporting.cost_plots import cost_plots
from sweeps.reporting.curves import learning_curves
from sweeps.reporting.delivery import deliveries
from sweeps.reporting.effects import setting_effects
from sweeps.reporting.mixtures import mixture_plots
from sweeps.reporting.pictures import Pictures

MAX_ROWS = 1000


def render(record: Record, board: Leaderboard, pictures: Pictures) -> tuple[str, str]:
    """Return the page's HTML and its opening sentence."""
    has_trained = any(row.rank and row.steps for row in board.rows)
    has_branches = any(each.configuration.is_branch for each in record.configurations.values())
    peers = Peers(record) if has_trained or has_branches else None
    # An answer or a curve from rows that differ in more than their mixture would mislead.
    has_peers = peers and (peers.estimate or (peers.rivals and len(peers.numbers) > 1))
    answer = recommend_run(peers) if peers and has_peers else None
    plots = mixture_plots(peers, board, answer) if peers and (answer or has_trained) else None
    answer = answer if plots else None
    sentence, rows = _sentence(board, answer), board.rows[:MAX_ROWS]
    # The answer of a mixture search need not be the first row, and may not be trained yet.
    leader = next((row for row in board.rows if row.rank and (not answer or row.trial == answer.trial)), None)
    warning, agreement = (answer or board).warning, describe_agreement(record.header, board.agreement)
    said = sentence.removeprefix(warning).removesuffix(agreement).strip()
    headline, *details = [said] if answer else re.split(r"(?<=\.) (?=[A-Z\d])", said, maxsplit=1)
    effects = setting_effects(record, board)
    if effects and plots and [each.path for each in effects.settings] == ["mixture"]:
        effects = None
    costs = cost_plots(board)
    board = board.model_copy(update={"asked": list(costs.charts)})
    digits = table.decimals(board, board.metric)
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"layout": chart, "corners": ternary.CORNERS.tolist(), "Scale": chart.Scale}
    environment.filters |= {
        "score": lambda value: table.number(value, digits),
        "gain": lambda value: "" if value is None else f"{value:+z.{digits}f}",
        "pair_score": lambda value: table.number(value, table.decimals(board, pair_metric(record.header))),
        "score_in": lambda value, metric: table.number(value, table.decimals(board, metric)),
        "tick": lambda value: f"{round(value, 9):z,g}",
        "in_run": lambda path: Path(path).relative_to(record.folder).as_posix(),
        "duration": duration,
        "setting": setting,
    }
    script = (resources.files(__package__) / "templates/report.js").read_text("utf-8")
    page = environment.get_template("report.html").render(
        record=record,
        board=board,
        sentence=sentence,
        headline=headline,
        details=details,
        warning=warning,
        agreement=agreement,
        answer=answer,
        leader=leader,
        tolerance=tolerance(record.header),
        harmed=_worse_than_hazy(record, board, leader) if leader else [],
        unit="dB" if board.metric == "psnr" else board.metric,
        pair_metric=pair_metric(record.header),
        synthetic=[name for name, each in record.header.sweep.get("sources", {}).items() if each.get("haze")],
        plots=plots,
        rows=rows,
        columns=_columns(board, rows, peers),
        notes=table.notes(board, rows),
        curves=learning_curves(record, board, leader),
        effects=effects,
        costs=costs,
        deliveries=deliveries(record, board),
        pictures=pictures,
        gpu_hours=gpu_hours_line(record.spent.gpu_seconds / 3600, record.spent.held_gpu_seconds / 3600),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page, sentence


def _columns(board: Leaderboard, rows: list[Row], peers: Peers | None) -> list[table.Column]:
    """The answer is a ratio, so a mixture that was written in another way is shown with its ratio too."""
    columns = table.columns(board, rows)
    for column in (each for each in columns if each.kind == "setting" and each.name == "mixture"):
        for index, row in enumerate(rows):
            if peers and row.steps and column.cells[index]:
                ratio = peers.ratio(row.number)
                if ratio != column.cells[index] and " " not in ratio:
                    column.cells[index] += f" = {ratio}"
    return columns


def _worse_than_hazy(record: Record, board: Leaderboard, row: Row) -> list[str]:
    """The sources on which the row's output scores worse than its input."""
    metric, better = pair_metric(record.header), sign(record.header)
    return [
        name
        for name, hazy in board.hazy_metrics.items()
        if metric in hazy and name in row.metrics and better * (row.metrics[name][metric] - hazy[metric]) < 0
    ]


def _sentence(board: Leaderboard, answer: Recommendation | None) -> str:
    ranked = [row for row in board.rows if row.rank]
    if answer is not None:
        return answer.sentence
    if len(ranked) > 1:
        return board.verdict
    if ranked:
        digits = table.decimals(board, board.metric)
        score, floor = (table.number(each, digits) for each in (ranked[0].score, board.hazy_score))
        return (
            f"{board.warning} {ranked[0].trial}, the only finished configuration, has a validation "
            f"{board.metric} of {score}, against {floor} for the hazy input."
        ).strip()
    counts = Counter(row.status.replace("_", " ") for row in board.rows)
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    return f"No configuration has finished: {statuses or 'none has started'}."
