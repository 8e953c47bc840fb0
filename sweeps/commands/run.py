from collections.abc import Sequence

from data_shards.progress import Progress, silent
from sweeps.analysis.leaderboard import Leaderboard, rank
from sweeps.commands import PathLike
from sweeps.config.sweep_file import SweepFile


def run(
    sweep: PathLike, out: PathLike | None = None, overrides: Sequence[str] = (), progress: Progress = silent
) -> Leaderboard:
    """Start the sweep in the run folder `out`, or continue it. `overrides` are like `trial.steps=100`."""
    file = SweepFile(sweep, overrides)
    # After the file is read, so that a typing mistake is reported without the wait for torch.
    from sweeps.execution.driver import carry_out, on_local_ray
    from sweeps.execution.plan import make_plan

    return rank(carry_out(make_plan(file, out, progress), on_local_ray, progress))
