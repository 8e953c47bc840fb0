from collections.abc import Sequence

from data_shards.common.progress import Progress, silent
from sweeps.analysis.leaderboard import Leaderboard, rank
from sweeps.common.paths import PathLike
from sweeps.config.sweep_file import SweepFile


def train(
    sweep: PathLike, out: PathLike | None = None, overrides: Sequence[str] = (), progress: Progress = silent
) -> Leaderboard:
    """Train the `trial` section of the sweep file `sweep` once, in this process and without Ray.

    `out` and `overrides` are as for `run`. For a file with a search, `out` defaults to `runs/<name>-train`.
    """
    file = SweepFile(sweep, overrides)
    from sweeps.planning.plan import make_plan
    from sweeps.scheduling.driver import carry_out, in_this_process

    return rank(carry_out(make_plan(file, out, progress, single=True), in_this_process, progress))
