"""Writing snapshots to W&B runs, which may be new or partly written already."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from netrc import NetrcParseError, netrc
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from cluster.common.environment import environment
from data_shards.errors import InputError
from sweeps.config.wandb_section import Wandb
from sweeps.record.entries import Header
from sweeps.record.record import BROKEN
from sweeps.tracking.snapshots import Snapshot

FOLDER_NAME = "wandb"
# W&B's defaults are 90 s to start a run, and no limit to finish one.
_TIMEOUTS = {"init_timeout": 30, "finish_timeout": 600}

logger = logging.getLogger(__name__)


class WandbRuns:
    def __init__(self, settings: Wandb, header: Header, folder: Path) -> None:
        self._settings = settings
        self._group = header.name
        self._folder = folder
        self.mode = settings.mode or os.environ.get("WANDB_MODE") or self._default_mode()
        self._open: dict[str, Any] = {}
        self._logged: dict[str, int] = {}

    def _default_mode(self) -> str:
        host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
        if os.environ.get("WANDB_API_KEY"):
            return "online"
        with suppress(OSError, NetrcParseError):  # `wandb login` stores the key in the netrc file.
            login = netrc(Path(os.environ.get("NETRC") or "~/.netrc").expanduser()).authenticators(host)
            if login and login[2]:
                return "online"
        logger.warning(
            "You are not logged in to W&B, so its runs are kept offline in %s.", self._folder / FOLDER_NAME
        )
        return "offline"

    def write(self, snapshot: Snapshot) -> None:
        if snapshot.id not in self._open:
            self._begin(snapshot)
        run = self._open[snapshot.id]
        for point in snapshot.history[self._logged[snapshot.id] :]:
            run.log(point)
            self._logged[snapshot.id] += 1
        if snapshot.summary is not None:
            if not (run.resumed and run.summary.get("fingerprint") == snapshot.fingerprint):
                self._attach(run, snapshot)
                run.summary.update({**snapshot.summary, "fingerprint": snapshot.fingerprint})
            self._open.pop(snapshot.id).finish(exit_code=int(snapshot.summary.get("status") in BROKEN))

    def close(self) -> None:
        """End the runs of unfinished trials. They are resumed when the sweep continues."""
        while self._open:
            self._open.popitem()[1].finish(exit_code=1)

    def _begin(self, snapshot: Snapshot) -> None:
        import wandb

        # An offline run cannot be resumed, so it is written again, whole.
        for earlier in (self._folder / FOLDER_NAME).glob(f"offline-run-*-{snapshot.id}"):
            shutil.rmtree(earlier)
        options: dict[str, Any] = {
            name: seconds for name, seconds in _TIMEOUTS.items() if f"WANDB_{name.upper()}" not in os.environ
        }
        run = self._open[snapshot.id] = wandb.init(
            project=self._settings.project,
            entity=self._settings.entity,
            tags=self._settings.tags,
            dir=self._folder,
            group=self._group,
            job_type=snapshot.kind,
            id=snapshot.id,
            name=snapshot.name,
            config=snapshot.config,
            resume="allow" if self.mode == "online" else None,
            reinit="create_new",
            # This process's console, code and load are not the trial's.
            settings=wandb.Settings(
                **options | {"mode": self.mode},
                finish_timeout_raises=True,
                silent=True,
                console="off",
                disable_git=True,
                x_disable_stats=True,
                x_disable_meta=True,
                x_save_requirements=False,
            ),
        )
        # Curves are plotted against the training step. W&B's own step counts the points logged so far.
        run.define_metric("*", step_metric="step")
        self._logged[snapshot.id] = run.step if run.resumed else 0

    def _attach(self, run: Any, snapshot: Snapshot) -> None:
        import wandb

        if snapshot.samples:
            run.log({"samples": wandb.Image(snapshot.samples, caption="hazy, output, clear")})
        if rows := snapshot.leaderboard:
            columns: list[Any] = list(dict.fromkeys(name for row in rows for name in row))
            run.log({"leaderboard": wandb.Table(columns, [list(map(row.get, columns)) for row in rows])})
        if snapshot.winner:
            artifact = wandb.Artifact(f"winner-{snapshot.id.removesuffix('-summary')}", "model")
            artifact.add_file(
                str(snapshot.winner.resolve()), "winner.pt", skip_cache=True, policy="immutable"
            )
            run.log_artifact(artifact)


@contextmanager
def wandb_runs(settings: Wandb, header: Header, folder: Path, wait_seconds: float) -> Iterator[WandbRuns]:
    """Yield the only writer of this run folder's W&B runs, waiting up to `wait_seconds` for its lock."""
    own = (folder / FOLDER_NAME).resolve()
    own.mkdir(exist_ok=True)
    try:
        held = FileLock(own / ".lock").acquire(timeout=wait_seconds)
    except Timeout:
        raise InputError(f"another process is mirroring {folder} to W&B. Wait for it to finish.") from None
    # Error reports go to a third party unless they are turned off. Staged files stay in the run folder.
    with held, environment({"WANDB_ERROR_REPORTING": "false", "WANDB_DATA_DIR": str(own)}):
        yield WandbRuns(settings, header, folder)
