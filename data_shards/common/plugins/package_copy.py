"""A copy on disk of the snapshot's packages that list their own folders."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from data_shards.common.plugins.code import Code

_PREFIX = "hazesweep-code-"
_SECONDS_TO_LOCK = 60


class PackageCopy:
    """The original folders may have changed since the snapshot, and a cluster's nodes may not have them.

    The copy is in a temporary folder, which stays locked until the process ends and is then removed.
    """

    def __init__(self, code: Code, packages: Collection[str]) -> None:
        self._prefixes = tuple(f"{package}/" for package in packages)
        self._origins: dict[str, str] = {}
        if not packages:
            return
        _remove_abandoned_copies()
        self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        fcntl.flock(os.open(self._folder.name, os.O_RDONLY), fcntl.LOCK_SH)
        originals: dict[Path, Path] = {}
        for place, source in code.files.items():
            if path := self.path(place):
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_bytes(source)
                self._origins[path] = code.origins[place]
                copies = Path(path).parents[: place.count("/") + 1]
                originals |= dict(zip(copies, Path(code.origins[place]).parents, strict=False))
        for copy, original in originals.items():
            _link_data_files(original, copy)

    def path(self, place: str) -> str | None:
        """The path of a file or folder in the copy, or None if it is not in one of the packages."""
        return str(Path(self._folder.name, place)) if f"{place}/".startswith(self._prefixes) else None

    def origin(self, path: str) -> str:
        """The path that a file of the copy was read from. Any other path is returned as it is."""
        return self._origins.get(path, path)


def _remove_abandoned_copies() -> None:
    """Ray kills its workers, so they cannot remove their own copies."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK:
                    shutil.rmtree(folder)
            finally:
                os.close(descriptor)


def _link_data_files(original: Path, copy: Path) -> None:
    """Keep the files that the code opens through `__file__` within reach, on machines that have them."""
    with suppress(OSError):
        for entry in original.iterdir():
            is_code = entry.suffix == ".py" or os.access(entry / "__init__.py", os.F_OK)
            if not (is_code or entry.name == "__pycache__" or (copy / entry.name).exists()):
                (copy / entry.name).symlink_to(entry)
