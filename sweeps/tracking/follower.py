"""Follows a run's record, and writes each trial that changes to a mirror."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from data_shards.common.progress import Progress, silent
from sweeps.record.entries import (
    ConfigurationEntry,
    Ended,
    PruningDecision,
    Started,
    Trial,
    TrialKey,
    Validated,
)
from sweeps.record.record import RecordReader
from sweeps.tracking.mirror import Mirror, RefusedError
from sweeps.tracking.snapshots import Snapshot, trial_snapshot

POLL_SECONDS = 5
RETRY_SECONDS = 120

logger = logging.getLogger(__name__)


class Follower:
    def __init__(self, folder: Path) -> None:
        self._reader = RecordReader(folder)
        self.record = self._reader.record
        self.refused: dict[str, str] = {}
        """Why the mirror refused a run, by the run's name."""
        self._started: set[str] = set()
        self._changed: dict[TrialKey, Trial] = {}

    def catch_up(self, mirror: Mirror, skips_sent: bool = True, progress: Progress = silent) -> int:
        """Write the trials that have changed or are running, and return their number."""
        self._read_log()
        # New curve points leave no entry in the log.
        self._mark([trial for job in self.record.running for trial in self.record.trials_by_job[job]])
        trials = list(self._changed.values())
        sent = (
            set(mirror.sent_file.read_text().split())
            if trials and skips_sent and mirror.sent_file.exists()
            else set()
        )
        for done, trial in enumerate(trials, 1):
            try:
                snapshot = self._snapshot(trial)
                if snapshot.fingerprint not in sent and snapshot.name not in self.refused:
                    self._send(mirror, snapshot)
            except Exception:
                self._mark([trial])  # It goes to the back of the queue, where it holds up no other.
                raise
            progress("Syncing", done, len(trials))
        return len(trials)

    def conclude(self, mirror: Mirror) -> None:
        with self._noting_refusal("summary"):
            mirror.conclude(self.record)

    @property
    def refusals(self) -> str:
        name, reason = next(iter(self.refused.items()))
        others = f" and {len(self.refused) - 1} more" if len(self.refused) > 1 else ""
        return f"the run '{name}'{others} ({reason})"

    def _read_log(self) -> None:
        record = self.record
        for entry in self._reader.catch_up():
            match entry:
                case Started() | Validated() | Ended():
                    self._started.add(entry.job)
                    self._mark(record.trials_by_job[entry.job])
                case PruningDecision() | ConfigurationEntry():
                    self._mark(list(record.trials[entry.number].values()))
                case Trial() if entry.number in record.configurations:
                    self._mark([entry])

    def _mark(self, trials: list[Trial]) -> None:
        self._changed |= {
            each.key: each for each in trials if each.purpose != "test" and each.jobs[0] in self._started
        }

    def _snapshot(self, trial: Trial) -> Snapshot:
        """The curves' files may be ahead of the log, which would leave a gap where a validation belongs."""
        while True:
            self._changed.pop(trial.key, None)
            snapshot = trial_snapshot(self.record, trial)
            self._read_log()
            if trial.key not in self._changed:
                return snapshot

    def _send(self, mirror: Mirror, snapshot: Snapshot) -> None:
        with self._noting_refusal(snapshot.name):
            mirror.write(snapshot)
            if snapshot.summary is not None:
                with mirror.sent_file.open("a") as file:
                    print(snapshot.fingerprint, file=file)

    @contextmanager
    def _noting_refusal(self, name: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            self.refused[name] = one_line(error)


def follow(
    name: str, folder: Path, opened: Callable[[], AbstractContextManager[Mirror]], ending: threading.Event
) -> bool:
    """Mirror the run folder until `ending` is set, and return whether the mirror has everything.

    It never raises. After a failure it warns once, waits, and opens the mirror again.
    """
    follower, has_warned = None, False
    while True:
        try:
            follower = follower or Follower(folder)
            with opened() as mirror:
                while not ending.is_set():
                    follower.catch_up(mirror)
                    ending.wait(POLL_SECONDS)
                follower.catch_up(mirror)
                follower.conclude(mirror)
            if follower.refused:
                logger.warning("%s refused %s.", name, follower.refusals)
            return not follower.refused
        except Exception as error:
            if not has_warned:
                logger.warning("Writing to %s failed, but the trials continue: %s", name, one_line(error))
            has_warned = True
            if ending.is_set():
                return False
            ending.wait(RETRY_SECONDS)


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
