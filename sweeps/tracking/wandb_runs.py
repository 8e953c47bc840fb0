"""Writing snapshots to W&B runs, which may be new, partly written already, or deleted."""

import hashlib
import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cluster.common.environment import environment
from data_shards.errors import InputError
from sweeps.config.wandb_section import Wandb
from sweeps.record.record import BROKEN, CRASHED, Record
from sweeps.tracking.mirror import RefusedError
from sweeps.tracking.snapshots import Snapshot, summary_snapshot

FOLDER_NAME = "wandb"
# W&B's defaults are 90 s to start a run, and no limit to finish one.
_TIMEOUTS = {"init_timeout": 30, "finish_timeout": 600}
# The client gives these errors no types of their own.
_DELETED = "previously created and deleted"
_OUTAGE = re.compile("timed out|deadline exceeded", re.IGNORECASE)
# The client gives up on these answers and drops the points. It says so only in its own log.
_REFUSED_POINTS = re.compile(r'"status":(40[01349]|41[03]|422)\b.*/file_stream"')

logger = logging.getLogger(__name__)


class WandbRuns:
    """The W&B mirror. `mode` is `online`, `offline` or `disabled`, as the client reads its own settings."""

    def __init__(self, settings: Wandb, folder: Path, mode: str, server: str) -> None:
        self._settings = settings
        self._folder = folder
        self.mode = mode
        place = [server, settings.entity, settings.project, mode]
        self.sent_file = self._notes("sent", [*place, settings.upload_images])
        self._deleted_file = self._notes("deleted", place)
        self._open: dict[str, Any] = {}
        self._last_step: dict[str, int] = {}

    def write(self, snapshot: Snapshot) -> None:
        if not self._settings.upload_images:
            snapshot = snapshot.model_copy(update={"samples": {}})
        if snapshot.id not in self._open:
            self._begin(snapshot)
        run, rows = self._open[snapshot.id], snapshot.history
        status = (snapshot.summary or {}).get("status")
        # W&B takes each step once, so the newest row waits while a validation may still join it.
        if rows and (snapshot.summary is None or status in CRASHED) and not snapshot.ends_validated:
            rows = rows[:-1]
        for row in rows:
            if row["step"] > self._last_step[snapshot.id]:
                # Given the step, the client itself drops a row that the server already has.
                run.log(row, step=row["step"], commit=True)
                self._last_step[snapshot.id] = row["step"]
        if snapshot.summary is not None:
            if not (run.resumed and run.summary.get("fingerprint") == snapshot.fingerprint):
                self._attach(run, snapshot)
                run.summary.update({**snapshot.summary, "fingerprint": snapshot.fingerprint})
            self._finish(snapshot.id, exit_code=int(status in BROKEN))

    def conclude(self, record: Record) -> None:
        self.write(summary_snapshot(record, self._settings.upload_winner))
        # The runs of unfinished trials are resumed when the sweep continues.
        for each in list(self._open):
            self._finish(each, exit_code=1)

    def _notes(self, kind: str, place: list[Any]) -> Path:
        return self._folder / FOLDER_NAME / f".{kind}-{hashlib.sha256(repr(place).encode()).hexdigest()[:8]}"

    def _begin(self, snapshot: Snapshot) -> None:
        from wandb.errors import CommError

        # An offline run cannot be resumed, so it is written again, whole.
        for earlier in (self._folder / FOLDER_NAME).glob(f"offline-run-*-{snapshot.id}"):
            shutil.rmtree(earlier)
        # W&B never reuses the id of a deleted run, and the client takes its whole timeout to say so.
        deleted = self._deleted_file.read_text().split() if self._deleted_file.exists() else []
        ids = itertools.chain([snapshot.id], (f"{snapshot.id}-copy{n}" for n in itertools.count(1)))
        for run_id in (each for each in ids if each not in deleted):
            try:
                run = self._open[snapshot.id] = self._init(snapshot, run_id)
                break
            except CommError as error:
                if _DELETED not in str(error):
                    raise error if _OUTAGE.search(str(error)) else RefusedError(error) from None
                logger.warning("The W&B run '%s' was deleted, so a new run takes its place.", snapshot.name)
                with self._deleted_file.open("a") as file:
                    print(run_id, file=file)
        run.define_metric("*", step_metric="step")
        self._last_step[snapshot.id] = run.summary.get("step", -1) if run.resumed else -1

    def _init(self, snapshot: Snapshot, run_id: str) -> Any:
        import wandb

        options: dict[str, Any] = {
            name: seconds for name, seconds in _TIMEOUTS.items() if f"WANDB_{name.upper()}" not in os.environ
        }
        return wandb.init(
            project=self._settings.project,
            entity=self._settings.entity,
            tags=self._settings.tags,
            dir=self._folder,
            group=snapshot.group,
            job_type=snapshot.kind,
            id=run_id,
            name=snapshot.name,
            config=snapshot.config,
            resume="allow" if self.mode == "online" else None,
            reinit="create_new",
            # This process's console, code and load are not the trial's.
            settings=wandb.Settings(
                **options | {"mode": self.mode},
                finish_timeout_raises=True,
                console="off",
                disable_git=True,
                x_disable_stats=True,
                x_disable_meta=True,
                x_save_requirements=False,
            ),
        )

    def _attach(self, run: Any, snapshot: Snapshot) -> None:
        import wandb

        if snapshot.history and (path := snapshot.samples.get(last := snapshot.history[-1]["step"])):
            run.log({"samples": wandb.Image(path, caption="hazy, output, clear")}, step=last + 1, commit=True)
        if rows := snapshot.leaderboard:
            columns: list[Any] = list(dict.fromkeys(name for row in rows for name in row))
            run.log({"leaderboard": wandb.Table(columns, [list(map(row.get, columns)) for row in rows])})
        if snapshot.winner:
            artifact = wandb.Artifact(f"winner-{snapshot.id.removesuffix('-summary')}", "model")
            artifact.add_file(
                str(snapshot.winner.resolve()), "winner.pt", skip_cache=True, policy="immutable"
            )
            run.log_artifact(artifact)

    def _finish(self, snapshot_id: str, exit_code: int) -> None:
        run = self._open.pop(snapshot_id)
        log = Path(run.settings.log_internal)
        run.finish(exit_code=exit_code)
        if self.mode == "online" and (refused := _REFUSED_POINTS.search(log.read_text(errors="replace"))):
            raise RefusedError(f"the server answered its points with HTTP {refused[1]}")


@contextmanager
def wandb_runs(
    settings: Wandb, folder: Path, wait_seconds: float, needs_login: bool = False
) -> Iterator[WandbRuns]:
    """Yield the only writer of this run folder's W&B runs, waiting up to `wait_seconds` for its lock.

    Without a login it keeps the runs offline or, with `needs_login`, raises InputError.
    """
    own = (folder / FOLDER_NAME).resolve()
    own.mkdir(exist_ok=True)
    try:
        held = FileLock(own / ".lock").acquire(timeout=wait_seconds)
    except Timeout:
        raise InputError(f"another process is mirroring {folder} to W&B. Wait for it to finish.") from None
    # Error reports go to a third party unless they are turned off. Staged files stay in the run folder.
    variables = {"WANDB_ERROR_REPORTING": "false", "WANDB_DATA_DIR": str(own), "WANDB_SILENT": "true"}
    with held, environment(variables | ({"WANDB_MODE": settings.mode} if settings.mode else {})):
        import wandb

        has_own_run = wandb.run is not None  # A notebook may be logging something else.
        try:
            client = wandb.setup().settings
            mode = {"dryrun": "offline", "run": "online", "shared": "online"}.get(client.mode, client.mode)
            if mode == "online" and not (has_own_run or wandb.login(prompt=False, verify=False)):
                problem = f"not logged in to W&B at {client.base_url}"
                if needs_login:
                    raise InputError(f"you are {problem}. Run `wandb login`, or set WANDB_API_KEY.")
                logger.warning("You are %s, so its runs are kept offline in %s.", problem, own)
                mode = "offline"
            yield WandbRuns(settings, folder, mode, client.base_url)
        finally:
            # After a failed start, the client holds the run's id to be in use until it is torn down.
            if not has_own_run:
                wandb.teardown(exit_code=1)
