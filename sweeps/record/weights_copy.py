"""Where a run folder keeps its copies of the starting weights."""

from pathlib import Path

WEIGHTS_NAME = "starting-weights"


def copy_path(run: Path, checksum: str, suffix: str) -> Path:
    """The place for the weights whose `weights_sha256` is `checksum`. The suffix tells their format."""
    return run / WEIGHTS_NAME / f"{checksum[:16]}{suffix}"


def weights_copy(run: Path, checksum: str | None) -> Path | None:
    """The run's copy of the weights whose `weights_sha256` is `checksum`, if it has one."""
    if checksum is None:
        return None
    pattern = copy_path(run, checksum, "*")
    return min(pattern.parent.glob(pattern.name), default=None)
