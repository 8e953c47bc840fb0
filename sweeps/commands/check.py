from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from data_shards.common.progress import Progress, silent
from sweeps.common.paths import PathLike
from sweeps.config.profile_file import read_profile
from sweeps.config.sweep_file import SweepFile
from sweeps.submission.request import run_folder, shards_folder

if TYPE_CHECKING:
    from sweeps.planning.checking import Checked


def check(
    sweep: PathLike,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    progress: Progress = silent,
    cluster: PathLike | None = None,
) -> "Checked":
    """Validate and dry-run the sweep file `sweep`, and return its plan and cost.

    A picture of augmented crops goes in the run folder `out`. `overrides` are like `trial.steps=100`.
    `cluster` is a cluster profile to check the resources against, in place of this machine. The result then
    has a `forecast` of the GPU-hours used and held at each size.
    """
    file, profile = SweepFile(sweep, overrides), cluster and read_profile(cluster)
    from sweeps.planning.checking import check_plan
    from sweeps.planning.plan import make_plan
    from sweeps.planning.pretrained import fetching_for
    from sweeps.scheduling.forecast import forecast

    if not profile:
        return check_plan(make_plan(file, out, progress), progress)
    folder = run_folder(profile, file.sweep.name, out)
    shards = shards_folder(profile) if profile.kind == "slurm" else None
    with fetching_for(profile):
        plan = make_plan(file, folder, progress, cluster=profile.all_nodes, shards=shards)
        return check_plan(plan, progress, partial(forecast, plan, profile, progress))
