from pydantic import BaseModel

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from sweeps.common.paths import PathLike
from sweeps.config.wandb_section import Wandb
from sweeps.record.record import read_record
from sweeps.tracking.snapshots import summary_snapshot, trial_snapshot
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
) -> Synced:
    """Mirror the run folder `run` to W&B, whether or not its sweep logged there. It is safe to repeat.

    `project` and `entity` replace the sweep file's. `upload_winner` also uploads the best checkpoint.
    """
    record = read_record(run)
    stored = Wandb.model_validate(record.header.sweep.get("wandb") or {})
    # The stored mode was for the nodes that trained, which may have had no internet.
    changes = {"project": project or stored.project, "entity": entity or stored.entity, "mode": None}
    settings = stored.model_copy(update=changes)
    trials = [trial for row in record.trials.values() for trial in row.values()]
    snapshots = [trial_snapshot(record, trial) for trial in trials]
    snapshots = [each for each in snapshots if each.history or each.summary]
    snapshots.append(summary_snapshot(record, upload_winner or settings.upload_winner))
    with wandb_runs(settings, record.header, record.folder, wait_seconds=2) as runs:
        from wandb.errors import Error

        if runs.mode == "disabled":
            raise InputError("WANDB_MODE is `disabled`. Unset it.")
        try:
            for done, snapshot in enumerate(snapshots, 1):
                runs.write(snapshot)
                runs.close()
                progress("Syncing", done, len(snapshots))
        except (Error, TimeoutError) as error:
            raise InputError(
                f"W&B did not accept the runs: {error} Check the connection, the project's name and "
                "`wandb login`, and run this again."
            ) from None
    return Synced(project=settings.project, group=record.header.name, mode=runs.mode, runs=len(snapshots))
