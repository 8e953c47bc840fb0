from collections.abc import Sequence
from typing import TYPE_CHECKING

from data_shards.progress import Progress, silent
from sweeps.commands import PathLike
from sweeps.config.sweep_file import SweepFile

if TYPE_CHECKING:
    from sweeps.execution.checking import Checked


def check(
    sweep: PathLike, out: PathLike | None = None, overrides: Sequence[str] = (), progress: Progress = silent
) -> "Checked":
    """Meet now what would fail later. Return the plan and its cost, and draw augmented crops in `out`."""
    file = SweepFile(sweep, overrides)
    from sweeps.execution.checking import check_plan
    from sweeps.execution.plan import make_plan

    return check_plan(make_plan(file, out, progress), progress)
