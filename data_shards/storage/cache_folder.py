"""The cache's folders and default budget, and the lock that stops shards in use from being cleared."""

import fcntl
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import ByteSize, TypeAdapter, ValidationError

from data_shards.errors import InputError

SHARE_OF_FREE_SPACE = 0.5
# Files on these take RAM, which counts towards a job's memory limit.
MEMORY_FILESYSTEMS = ("tmpfs", "ramfs")
SHARE_OF_MEMORY_FILESYSTEM = 0.25
LARGEST_BUDGET_IN_MEMORY = 20 * 10**9
NETWORK_FILESYSTEMS = (
    *("9p", "afs", "autofs", "beegfs", "ceph", "cifs", "fuse.", "gpfs"),
    *("lustre", "nfs", "panfs", "smb", "virtiofs", "wekafs"),
)


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hazesweep"


def first_use_shards() -> Path:
    """The folder of the shards that are made from raw datasets on first use."""
    return (cache_root() / "shards").absolute()


def is_made_on_first_use(location: str) -> bool:
    return Path(location).resolve().parent == first_use_shards().resolve()


class ShardsInUse:
    """While this object exists, `hazesweep cache --clear --shards` removes no shards.

    It holds a shared lock, which the system also drops if the process is killed.
    """

    def __init__(self) -> None:
        with suppress(OSError):  # A sweep on shards elsewhere must run without a writable home.
            descriptor = _open_lock()
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextmanager
def shards_unused() -> Iterator[None]:
    """Raise `InputError` if a `ShardsInUse` exists in any process. New ones wait until the block ends."""
    with os.fdopen(_open_lock()) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                "nothing was removed, because a running sweep or data loader may need these shards. "
                "Wait for it to end, or leave out --shards."
            ) from None
        yield


def _open_lock() -> int:
    cache_root().mkdir(parents=True, exist_ok=True)
    # On NFS, a shared lock needs the file open for reading, and an exclusive one for writing.
    return os.open(cache_root() / "shards.lock", os.O_RDWR | os.O_CREAT, 0o600)


class _WholeByteSize(ByteSize):
    # pydantic ignores whatever follows a match, and so would read "1,5GB" as one byte.
    byte_string_re = re.compile(rf"{ByteSize.byte_string_pattern}\s*$", re.IGNORECASE)


def default_folder() -> Path:
    scratch = os.environ.get("HAZESWEEP_SCRATCH")
    folder = cache_root() / "images"
    # A network home is slow to map, and reports the server's free space, not the user's quota.
    if not scratch and not _filesystem(folder).startswith(NETWORK_FILESYSTEMS):
        return folder
    folder = Path(scratch or tempfile.gettempdir()).expanduser() / f"hazesweep-images-{os.getuid()}"
    if os.path.lexists(folder) and folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to another user. Set HAZESWEEP_SCRATCH to a folder of your own.")
    return folder


def default_budget(folder: Path, held: int) -> int:
    """The budget in bytes for a cache in `folder` that now holds `held` bytes."""
    if text := os.environ.get("HAZESWEEP_CACHE_BUDGET"):
        try:
            return int(TypeAdapter(_WholeByteSize).validate_python(text))
        except ValidationError:
            raise InputError(
                f"HAZESWEEP_CACHE_BUDGET is '{text}'. Make it a size such as 20GB, or 0 for no cache."
            ) from None
    room = free_bytes(folder) + held
    if _filesystem(folder) in MEMORY_FILESYSTEMS:
        return min(LARGEST_BUDGET_IN_MEMORY, int(SHARE_OF_MEMORY_FILESYSTEM * room))
    return int(SHARE_OF_FREE_SPACE * room)


def free_bytes(folder: Path) -> int:
    """The free space on the disk that holds `folder`, which need not exist yet."""
    existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return shutil.disk_usage(existing).free


def _filesystem(folder: Path) -> str:
    folder = folder.resolve()
    kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[str(path)] for path in (folder, *folder.parents) if str(path) in kinds), "")
