"""Writes shards into a folder safely. The manifest is written last, and no foreign file is deleted."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from data_shards.common.files import replacing
from data_shards.errors import InputError
from data_shards.ingest.packing import UNFINISHED
from data_shards.storage.cache_folder import free_bytes
from data_shards.storage.manifest import MANIFEST_NAME, SPLITS, Manifest, read_manifest

_LOCK = ".hazesweep.lock"
_STAGE = ".hazesweep-unfinished"


def holds_shards(folder: Path) -> bool:
    """Return whether `folder` has a manifest and tars. A raw dataset may have a manifest.json alone."""
    return (folder / MANIFEST_NAME).is_file() and any(folder.glob("*.tar"))


def other_shards(out: Path) -> InputError:
    return InputError(f"{out} holds shards of other files or options. Choose another folder, or delete it.")


def finished_shards(out: Path, origin: str) -> Manifest | None:
    """Return the manifest if `out` already holds the shards of `origin`, or None if `out` is empty."""
    if holds_shards(out):
        manifest = read_manifest(str(out))
        if manifest.origin != origin:
            raise other_shards(out)
        for shard in manifest.shards:
            if not (out / shard.name).is_file() or (out / shard.name).stat().st_size != shard.length:
                raise InputError(f"{out / shard.name} is missing or cut short. Delete {out} and run again.")
        return manifest
    allowed = {_LOCK, _STAGE, "lost+found"}
    if out.exists() and (not out.is_dir() or {path.name for path in out.iterdir()} - allowed):
        raise InputError(f"{out} exists and is not an empty folder. Choose another place for the shards.")
    return None


def require_space(out: Path, needed: int) -> None:
    if needed > (free := free_bytes(out.resolve())):
        raise InputError(
            f"the shards need {needed / 2**20:,.0f} MiB, but the disk of {out} has "
            f"{free / 2**20:,.0f} MiB free. Make room, or put them on another disk."
        )


@contextmanager
def locked(lock: Path) -> Iterator[None]:
    """Hold a file lock. A full or read-only disk in the block becomes an `InputError`."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            yield
    except OSError as error:
        raise InputError(
            f"cannot write shards in {lock.parent}: {error.strerror or error}. "
            "Make room, or choose another folder."
        ) from None


def wait_for_writer(out: Path) -> None:
    """Wait for a process that is writing shards into `out`, or remove what a killed one left."""
    if (out / _STAGE).exists():
        with locked(out / _LOCK):
            _clear_leftovers(out)


def clear_abandoned(storage: Path) -> None:
    """Remove the unfinished shards that killed processes left in any folder of `storage`."""
    for stage in list(storage.glob(f"*/{_STAGE}")):
        with suppress(Timeout, PermissionError), FileLock(stage.parent / _LOCK, timeout=0):
            _clear_leftovers(stage.parent)


def write_once(out: Path, origin: str, write: Callable[[Path], Manifest]) -> Manifest:
    """Have `write` fill a hidden folder, then move its shards into `out`, unless another process has."""
    with locked(out / _LOCK):
        _clear_leftovers(out)
        if manifest := finished_shards(out, origin):
            return manifest
        stage = out / _STAGE
        stage.mkdir()
        try:
            manifest = write(stage)
            with replacing(stage / UNFINISHED) as file:
                file.write(manifest.model_dump_json().encode())
            for shard in manifest.shards:
                (stage / (shard.name + UNFINISHED)).rename(out / shard.name)
            (stage / UNFINISHED).rename(out / MANIFEST_NAME)
        finally:
            _clear_leftovers(out)
        return manifest


def _clear_leftovers(out: Path) -> None:
    # A manifest still in the stage means that the writer died while moving shards in, so delete those.
    if (out / _STAGE / UNFINISHED).exists():
        for path in [path for split in SPLITS for path in out.glob(f"{split}-{'[0-9]' * 6}.tar")]:
            path.unlink()
    with suppress(FileNotFoundError):
        shutil.rmtree(out / _STAGE)
