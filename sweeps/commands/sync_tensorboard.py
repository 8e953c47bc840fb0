from contextlib import ExitStack
from pathlib import Path

from pydantic import BaseModel

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from sweeps.common.paths import PathLike
from sweeps.record.writer import locked
from sweeps.tracking.follower import Follower


class Written(BaseModel):
    folder: Path
    """The folder to give to TensorBoard's `--logdir`."""
    runs: int
    """The number of TensorBoard runs: one for each trial that has started."""


def sync_tensorboard(run: PathLike, progress: Progress = silent) -> Written:
    """Write whatever TensorBoard's files lack in the run folder `run`. It is safe to repeat."""
    follower = Follower(Path(run))
    try:
        from sweeps.tracking.tensorboard_runs import TensorBoardRuns
    except ImportError as error:
        raise InputError(f"TensorBoard did not load ({error}). Run `pip install tensorboard`.") from None
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(Path(run)))
        except InputError:
            raise InputError(f"a sweep is running in {run}, and writes TensorBoard's files itself.") from None
        runs = TensorBoardRuns(Path(run))
        return Written(folder=runs.folder, runs=follower.catch_up(runs, skips_sent=False, progress=progress))
