import logging
from collections.abc import Sequence
from typing import Literal

from data_shards.common.progress import Progress, silent
from data_shards.errors import unknown
from sweeps.analysis.leaderboard import rank
from sweeps.analysis.means import Split
from sweeps.common.paths import PathLike
from sweeps.reporting.afterwards import Wanted, completed, paper_split, read_runs
from sweeps.reporting.paper.markup import as_latex, as_markdown
from sweeps.reporting.paper.table import build_table

_WRITERS = {"latex": as_latex, "markdown": as_markdown}

logger = logging.getLogger(__name__)


def paper_table(
    run: PathLike,
    *others: PathLike,
    format: Literal["latex", "markdown"] = "latex",
    split: Split | None = None,
    metrics: Sequence[str] = (),
    costs: Sequence[str] = (),
    rows: Sequence[str] = (),
    top: int | None = None,
    hide: Sequence[str] = (),
    run_code: bool = False,
    retime: bool = False,
    progress: Progress = silent,
) -> str:
    """The finished configurations of these run folders as a table for a paper, by default on the test split.

    `rows` chooses rows and their order, each as `LABEL` or `LABEL=NAME`. `hide` names metrics, sources and
    settings to leave out. The other arguments are those of `leaderboard`.
    """
    if format not in _WRITERS:
        raise unknown("format", format, _WRITERS)
    records = read_runs([run, *others])
    wanted = Wanted(split or paper_split(records), metrics, costs, rows, top, run_code, retime)
    records = completed(records, wanted, progress)
    text = _WRITERS[format](build_table(records, wanted, hide))
    for name, source in records[0].header.sources.items():
        if wanted.split == "test" and source.role != "test" and not source.splits["test"]:
            logger.warning("%s has no test split, and is left out. --split val shows its scores.", name)
    # Bold type marks the best mean, so the author is told whether validation shows a real lead.
    if records[0].header.is_validated:
        logger.info("On validation: %s", rank(*records).verdict)
    return text
