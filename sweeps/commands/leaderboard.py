from collections.abc import Sequence

from data_shards.common.progress import Progress, silent
from sweeps.analysis.leaderboard import Leaderboard, rank
from sweeps.analysis.means import Split
from sweeps.common.paths import PathLike
from sweeps.reporting.afterwards import Wanted, completed, read_runs


def leaderboard(
    run: PathLike,
    *others: PathLike,
    split: Split = "val",
    metrics: Sequence[str] = (),
    costs: Sequence[str] = (),
    top: int | None = None,
    run_code: bool = False,
    retime: bool = False,
    progress: Progress = silent,
) -> Leaderboard:
    """Rank the configurations of the run folders `run` and `others` by validation score, best first.

    First, the finished configurations, or the `top` ones, get what their record lacks: scores on the test
    split with `split="test"`, further `metrics`, and `costs` (`parameters`, `macs`, `latency` or `all`).
    Those that need a plugin are skipped, unless `run_code` lets the run folder's copy of it run.
    `retime` measures latency again.
    """
    wanted = Wanted(split, metrics, costs, top=top, run_code=run_code, retime=retime)
    board = rank(*completed(read_runs([run, *others]), wanted, progress), split=split)
    board.asked = [*wanted.metrics, *wanted.costs]
    return board
