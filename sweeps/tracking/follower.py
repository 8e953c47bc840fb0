"""The process that follows a run's log and keeps W&B up to date. It ends soon after its input does."""

import hashlib
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from sweeps.config.model import Wandb
from sweeps.record.entries import Ended, PruningDecision, Started, Trial, Validated
from sweeps.record.record import RecordReader
from sweeps.tracking.snapshots import Snapshot, summary_snapshot, trial_snapshot
from sweeps.tracking.wandb_mirror import HURRIED_SECONDS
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
        # What has arrived, so that a launch sends only what an earlier one did not get to.
        self._receipts = reader.record.folder / FOLDER_NAME / name
        self._receipts.touch()
        self._sent = set(self._receipts.read_text().split())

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
                with self._receipts.open("a") as receipts:
                    print(snapshot.fingerprint, file=receipts)


def _follow(folder: Path, settings: Wandb, ending: threading.Event) -> bool:
    """True if W&B has everything."""
    reader, has_warned = RecordReader(folder), False
    # The wait is for a killed driver's follower, or a `sync`.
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
                    logger.warning("W&B failed, and the trials go on: %s", " ".join(str(error).split()))
                has_warned = True
                if ending.is_set():
                    return False
                ending.wait(RETRY_SECONDS)


def _leave(status: int) -> None:
    """W&B's exit handler would wait for a server that may never answer."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(status)


def _watch_driver(ending: threading.Event) -> None:
    # A driver that was killed says nothing.
    seconds = float(sys.stdin.read() or HURRIED_SECONDS)
    ending.set()
    time.sleep(seconds)
    _leave(1)


def main(folder: str, settings: str) -> None:
    logger.addHandler(logging.StreamHandler(sys.stdout))
    ending, has_everything = threading.Event(), False
    threading.Thread(target=_watch_driver, args=[ending], daemon=True).start()
    try:
        has_everything = _follow(Path(folder), Wandb.model_validate_json(settings), ending)
    except Exception as error:
        logger.warning("W&B logging has stopped, and the trials go on: %s", error)
    finally:
        _leave(0 if has_everything else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
