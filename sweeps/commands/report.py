from pathlib import Path

from pydantic import BaseModel

from data_shards.common.files import replacing
from data_shards.common.progress import Progress, silent
from sweeps.analysis.leaderboard import rank
from sweeps.common.paths import PathLike
from sweeps.record.record import read_record
from sweeps.reporting.page import render
from sweeps.reporting.pictures import Pictures, before_and_after

REPORT_NAME = "report.html"


class Report(BaseModel):
    path: Path
    sentence: str
    """The answer that the page opens with."""
    notes: list[str]
    """What was left out, and why."""


def report(run: PathLike, pictures: bool = True, progress: Progress = silent) -> Report:
    """Write a self-contained HTML report in the run folder `run`. `pictures` embeds validation images."""
    record = read_record(run)
    board = rank(record)
    shown = before_and_after(record, board, progress) if pictures else Pictures(reason="none were asked for.")
    page, sentence = render(record, board, shown)
    path = record.folder / REPORT_NAME
    with replacing(path, durable=False) as file:
        file.write(page.encode())
    return Report(
        path=path, sentence=sentence, notes=[f"No pictures: {shown.reason}"] if shown.reason else []
    )
