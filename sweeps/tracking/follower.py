"""The process that follows a run's log and keeps W&B up to date. It exits once its stdin is closed."""

import hashlib
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from sweeps.config.wandb_section import Wandb
from sweeps.record.entries import Ended, PruningDecision, Started, Trial, Validated
from sweeps.record.record import RecordReader
from sweeps.tracking.snapshots import Snapshot, summary_snapshot, trial_snapshot
from sweeps.tracking.wandb_mirror import SHORT_FLUSH_SECONDS
from sweeps.tracking.wandb_runs import FOLDER_NAME, WandbRuns, wandb_runs

POLL_SECONDS = 1
RETRY_SECONDS = 120

logger = logging.getLogger("sweeps.tracking")


class _Follower:
    def __init__(self, reader: RecordReader, settings: Wandb, runs: WandbRuns) -> None:
        self._reader = reader
        self._record = reader.record
        self._runs = runs
        self._changed: dict[tuple[int, int], Trial] = {}
        place = repr([os.environ.get("WANDB_BASE_URL"), settings.entity, settings.project, runs.mode])
        name = f".sent-{hashlib.sha256(place.encode()).hexdigest()[:8]}"
        # This file lists the snapshots that were sent, so that a continued sweep sends only the rest.
        self._sent_file = reader.record.folder / FOLDER_NAME / name
        self._sent_file.touch()
        self._sent = set(self._sent_file.read_text().split())

    def catch_up(self) -> None:
        record = self._record
        for entry in self._reader.catch_up():
            trials = record.trials_by_job[entry.job] if isinstance(entry, Started | Validated | Ended) else []
            if isinstance(entry, PruningDecision):
                trials = list(record.trials[entry.number].values())
            elif isinstance(entry, Trial) and entry.jobs[0] in record.outcomes:
                trials = [entry]
            self._changed |= {(each.number, each.seed): each for each in trials if each.purpose != "test"}
        for key, trial in list(self._changed.items()):
            self.send(trial_snapshot(record, trial))
            del self._changed[key]

    def send(self, snapshot: Snapshot) -> None:
        if snapshot.fingerprint not in self._sent:
            self._runs.write(snapshot)
            if snapshot.summary is not None:
                self._sent.add(snapshot.fingerprint)
                with self._sent_file.open("a") as file:
                    print(snapshot.fingerprint, file=file)


def _follow(folder: Path, settings: Wandb, ending: threading.Event) -> bool:
    """Mirror the log until `ending` is set. Return whether everything was sent."""
    reader, has_warned = RecordReader(folder), False
    # Wait for the lock, which `sync` or the follower of a killed driver may still hold.
    with wandb_runs(settings, reader.record.header, folder, wait_seconds=-1) as runs:
        follower = _Follower(reader, settings, runs)
        while True:
            is_last = ending.is_set()
            try:
                follower.catch_up()
                if is_last:
                    follower.send(summary_snapshot(reader.record, settings.upload_winner))
                    runs.close()
                    return True
                ending.wait(POLL_SECONDS)
            except Exception as error:
                if not has_warned:
                    logger.warning("W&B failed, but the trials continue: %s", " ".join(str(error).split()))
                has_warned = True
                if ending.is_set():
                    return False
                ending.wait(RETRY_SECONDS)


def _exit_now(status: int) -> None:
    """Exit at once. W&B's exit handler would wait for a server that may never answer."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(status)


def _watch_driver(ending: threading.Event) -> None:
    # The driver writes how many seconds are left for sending, unless it was killed.
    seconds = float(sys.stdin.read() or SHORT_FLUSH_SECONDS)
    ending.set()
    time.sleep(seconds)
    _exit_now(1)


def main(folder: str, settings: str) -> None:
    logger.addHandler(logging.StreamHandler(sys.stdout))
    ending, has_everything = threading.Event(), False
    threading.Thread(target=_watch_driver, args=[ending], daemon=True).start()
    try:
        has_everything = _follow(Path(folder), Wandb.model_validate_json(settings), ending)
    except Exception as error:
        logger.warning("W&B logging has stopped, but the trials continue: %s", error)
    finally:
        _exit_now(0 if has_everything else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
