"""The pairs that a dataset's file names suggest, before any image is decoded."""

from dataclasses import dataclass, field
from typing import NamedTuple

from data_shards.storage.manifest import Split


class Candidate(NamedTuple):
    """Two files that should be a pair. Its repr is hashed into the shards' `origin`, so do not rename it."""

    hazy: str
    clear: str
    split: Split | None = None
    """The split that the dataset gives the pair, if any."""
    scene: str = ""
    """The scene label that the dataset gives the pair, if any."""


@dataclass
class Layout:
    candidates: list[Candidate] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """What is wrong with each bad file."""
    notes: list[str] = field(default_factory=list)
    splits_from: str = ""
    """The CSV that states the splits, if one does."""
    val_is_default: bool = False
    """Whether the validation scenes were chosen unasked, by a hash or by a known dataset's numbering."""
    is_paired: bool = True
    """False for hazy photos with no ground truth. Each candidate then names one file on both sides."""
