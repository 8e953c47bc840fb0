from pathlib import Path

from pydantic import BaseModel, ValidationError

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from sweeps.common.paths import PathLike
from sweeps.config.wandb_section import Wandb
from sweeps.tracking.follower import Follower, one_line
from sweeps.tracking.wandb_runs import wandb_runs


class Synced(BaseModel):
    project: str
    group: str
    mode: str
    runs: int
    """The number of W&B runs: one for each trial that has started, and one for the summary."""


def sync(
    run: PathLike,
    project: str | None = None,
    entity: str | None = None,
    upload_winner: bool = False,
    progress: Progress = silent,
    upload_images: bool = False,
) -> Synced:
    """Mirror the run folder `run` to W&B, whether or not its sweep logged there. It is safe to repeat.

    `project` and `entity` replace the sweep file's. `upload_winner` also uploads the best checkpoint, and
    `upload_images` the sample pictures. Raises InputError unless every run was sent.
    """
    follower = Follower(Path(run))
    header = follower.record.header
    stored = Wandb.model_validate(header.sweep.get("wandb") or {})
    changes = {
        "project": project or stored.project,
        "entity": entity or stored.entity,
        "upload_winner": upload_winner or stored.upload_winner,
        "upload_images": upload_images or stored.upload_images,
        "mode": None,  # The stored mode was for the nodes that trained, which may have had no internet.
    }
    settings = stored.model_copy(update=changes)
    from wandb.errors import Error

    remedy = "Check the connection, the project's name and `wandb login`, and run this again."
    try:
        with wandb_runs(settings, follower.record.folder, wait_seconds=2, needs_login=True) as runs:
            if runs.mode == "disabled":
                raise InputError("W&B is disabled. Unset WANDB_MODE, or run `wandb enabled`.")
            trials = follower.catch_up(runs, skips_sent=False, progress=progress)
            follower.conclude(runs)
    except (Error, TimeoutError, ValidationError) as error:
        raise InputError(f"W&B did not accept the runs ({one_line(error)}). {remedy}") from None
    if follower.refused:
        raise InputError(f"W&B refused {follower.refusals}. {remedy}")
    return Synced(project=settings.project, group=header.name, mode=runs.mode, runs=trials + 1)
