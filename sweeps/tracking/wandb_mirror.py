"""One W&B run per trial, written from the record on a thread of its own, so that W&B can stall nothing."""

import logging
import os
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cluster.environment import environment
from lightning_modules.settings import Options, mean_scores
from sweeps.analysis.leaderboard import describe_protocol
from sweeps.analysis.objective import objective_value
from sweeps.config.model import Wandb
from sweeps.record.entries import Ended, Entry, Judged, Queued, Started, Validated
from sweeps.record.record import BROKEN, OPEN, Record
from sweeps.record.writer import RecordWriter

FLUSH_SECONDS = 60

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    """All that W&B should know about one trial."""

    id: str
    name: str
    config: Options
    history: list[Options]
    summary: Options | None
    """Only once the trial has ended."""


def snapshot(record: Record, trial: Queued) -> Snapshot:
    header, row = record.header, record.rows[trial.number]
    settings, status = row.configuration.settings, record.trial_status(trial)
    history = []
    for job in trial.jobs:
        points = [
            (step, update.loss, update.means or {}) for step, update in sorted(record.curves[job].items())
        ]
        if (outcome := record.outcomes.get(job)) and outcome.status == "finished":
            points.append((outcome.step, outcome.loss, mean_scores([outcome.scores])))
        for step, loss, means in points:
            scores = {f"{source}/{name}": value for source in means for name, value in means[source].items()}
            history.append({"step": step, **({} if loss is None else {"loss": loss}), **scores})
    summary: Options | None = None
    if status not in OPEN:
        last = record.outcomes[record.current_job(trial)]
        summary = {
            "status": status,
            **{f"delivered/{source}": crops for source, crops in last.delivered.items()},
        }
        if status == "finished":
            summary["score"] = objective_value(header, last.scores)
    config = {
        "trial": row.label,
        "seed": trial.seed,
        "params": row.configuration.params,
        **settings.model_dump(mode="json"),
    }
    return Snapshot(
        id=f"{header.id}-{trial.number}-{trial.seed}",
        name=f"{row.label} seed {trial.seed}",
        config={**config, "protocol": describe_protocol(header)},
        history=history,
        summary=summary,
    )


class _Uploader(threading.Thread):
    def __init__(self, settings: Wandb, record: Record) -> None:
        super().__init__(daemon=True)
        self.snapshots: queue.SimpleQueue[Snapshot | None] = queue.SimpleQueue()
        self._settings = settings
        self._group = record.header.name
        self._folder = record.folder
        self._runs: dict[str, Any] = {}
        self._logged: dict[str, int] = {}

    def run(self) -> None:
        try:
            mode = self._mode()
            while (trial := self.snapshots.get()) is not None:
                self._upload(trial, mode)
            for run in self._runs.values():
                run.finish(exit_code=1)
        except Exception as error:
            logger.warning(
                "W&B logging has stopped (%s). The trials go on, and the run folder has everything.", error
            )

    def _mode(self) -> str:
        from wandb.sdk.lib.wbauth import read_netrc_auth

        if mode := self._settings.mode or os.environ.get("WANDB_MODE"):
            return mode
        if os.environ.get("WANDB_API_KEY") or read_netrc_auth(
            host=os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
        ):
            return "online"
        logger.warning(
            "You are not logged in to W&B, so its runs are kept offline in %s.", self._folder / "wandb"
        )
        return "offline"

    def _upload(self, trial: Snapshot, mode: Any) -> None:
        import wandb

        if trial.id not in self._runs:
            self._runs[trial.id] = wandb.init(
                project=self._settings.project,
                entity=self._settings.entity,
                tags=self._settings.tags,
                mode=mode,
                dir=self._folder,
                group=self._group,
                id=trial.id,
                name=trial.name,
                config=trial.config,
                resume="allow" if mode == "online" else None,
                reinit="create_new",
                # This process is the driver: its console, code and load are not the trial's.
                settings=wandb.Settings(
                    silent=True,
                    console="off",
                    disable_git=True,
                    x_disable_stats=True,
                    x_disable_meta=True,
                    x_save_requirements=False,
                ),
            )
            # Plotted against the training step, which unlike W&B's own may repeat after a restart.
            self._runs[trial.id].define_metric("*", step_metric="step")
        run = self._runs[trial.id]
        for point in trial.history[self._logged.get(trial.id, 0) :]:
            run.log(point)
        self._logged[trial.id] = len(trial.history)
        if trial.summary is not None:
            run.summary.update(trial.summary)
            self._runs.pop(trial.id).finish(exit_code=int(trial.summary["status"] in BROKEN))


@contextmanager
def mirrored(settings: Wandb | None, writer: RecordWriter) -> Iterator[None]:
    if settings is None or settings.mode == "disabled":
        yield
        return
    record, uploader = writer.record, _Uploader(settings, writer.record)

    def on_entry(entry: Entry) -> None:
        trials = record.users[entry.job] if isinstance(entry, Started | Validated | Ended) else []
        if isinstance(entry, Judged) and not entry.passed:
            trials = list(record.trials[entry.number].values())
        for trial in trials:
            if trial.role != "test":
                uploader.snapshots.put(snapshot(record, trial))

    # Error reports go to a third party, even offline, unless this is set.
    with environment({"WANDB_ERROR_REPORTING": "false"}):
        uploader.start()
        writer.listeners.append(on_entry)
        try:
            yield
        finally:
            uploader.snapshots.put(None)
            uploader.join(FLUSH_SECONDS)
            if uploader.is_alive():
                logger.warning(
                    "W&B did not take everything within %d s. The run folder has it all.", FLUSH_SECONDS
                )
