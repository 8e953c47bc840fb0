"""What a dataset was found to hold, before any image is read."""

from dataclasses import dataclass, field
from typing import NamedTuple

from data_shards.storage.manifest import Split


class Candidate(NamedTuple):
    """Two files that should be a pair."""

    hazy: str
    clear: str
    split: Split | None = None
    """The dataset's own, if it has one."""
    scene: str = ""
    """The dataset's own label, if it has one."""


@dataclass
class Layout:
    candidates: list[Candidate] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """What is wrong with each bad file."""
    notes: list[str] = field(default_factory=list)
    splits_from: str = ""
    """The CSV that states the splits, if one does."""
