"""The report: one HTML page that embeds its styles, script and pictures, and makes no network request."""

import base64
import hashlib
from collections import Counter
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeps.analysis.leaderboard import Leaderboard
from sweeps.analysis.objective import pair_metric
from sweeps.analysis.peers import Peers
from sweeps.analysis.recommendation import Recommendation
from sweeps.analysis.recommending import recommend_run
from sweeps.common.text import duration, setting
from sweeps.record.record import Record
from sweeps.reporting import chart, table, ternary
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
        "pair_score": lambda value: table.number(value, table.decimals(board, pair_metric(record.header))),
        "tick": lambda value: f"{round(value, 9):z,g}",
        "duration": duration,
        "setting": setting,
    }
    script = (resources.files(__package__) / "templates/report.js").read_text("utf-8")
    page = environment.get_template("report.html").render(
        record=record,
        board=board,
        sentence=sentence,
        answer=answer,
        unit="dB" if board.metric == "psnr" else board.metric,
        pair_metric=pair_metric(record.header),
        synthetic=[name for name, each in record.header.sweep.get("sources", {}).items() if each.get("haze")],
        plots=plots,
        rows=rows,
        columns=table.columns(board, rows),
        notes=table.notes(board, rows),
        curves=learning_curves(record, board),
        effects=setting_effects(board),
        deliveries=deliveries(record, board),
        pictures=pictures,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page, sentence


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
            f"{ranked[0].trial}, the only finished configuration, has a validation {board.metric} "
            f"of {score}, against {floor} for the hazy input."
        )
    counts = Counter(row.status.replace("_", " ") for row in board.rows)
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    return f"No configuration has finished: {statuses or 'none has started'}."
