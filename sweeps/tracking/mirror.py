"""What a mirror is: a copy of the record in another tool, which can always be made again."""

from pathlib import Path
from typing import Protocol

from sweeps.record.record import Record
from sweeps.tracking.snapshots import Snapshot


class Mirror(Protocol):
    sent_file: Path
    """Lists the ended trials that the mirror holds, so that a continued sweep sends only the rest."""

    def write(self, snapshot: Snapshot) -> None:
        """Bring one run up to date. Any part of it may be there already, and is not added twice."""

    def conclude(self, record: Record) -> None:
        """Add what describes the sweep as a whole, after its trials have been written."""


class RefusedError(Exception):
    """The mirror will not take this run, but it may take others."""
