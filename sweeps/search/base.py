from typing import Protocol

from sweeps.config.configuration import Configuration
from sweeps.record.record import Record


class Search(Protocol):
    """Keeps nothing that it cannot rebuild from the record, so a restart loses nothing."""

    planned: int
    """How many configurations it means to train."""
    adaptive: bool
    """Whether it learns from results, and so should be asked as late as possible."""
    examples: list[Configuration]
    """All its configurations or, if they depend on results, the corners of its space."""

    def propose(self, record: Record) -> Configuration | None:
        """A configuration that the record's search has not had yet, or None if there is no more."""
