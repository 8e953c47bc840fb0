"""The folder that receives shards. It gains its manifest last, and loses nothing that is not ours."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from data_shards.errors import InputError
from data_shards.ingest.packing import UNFINISHED
from data_shards.manifest import MANIFEST_NAME, SPLITS, Manifest, read_manifest

_LOCK = ".hazesweep.lock"
_STAGE = ".hazesweep-unfinished"


def holds_shards(folder: Path) -> bool:
    """A raw dataset may have a manifest.json of its own, but not beside tars."""
    return (folder / MANIFEST_NAME).is_file() and any(folder.glob("*.tar"))


def finished_shards(out: Path, origin: str) -> Manifest | None:
    """The manifest if `out` already holds these very shards, and None if it is free for them."""
    if holds_shards(out):
        manifest = read_manifest(str(out))
        if manifest.origin != origin:
            raise InputError(
                f"{out} holds shards of other files or options. Choose another folder, or delete it."
            )
        for shard in manifest.shards:
            if not (out / shard.name).is_file() or (out / shard.name).stat().st_size != shard.length:
                raise InputError(f"{out / shard.name} is missing or cut short. Delete {out} and run again.")
        return manifest
    if out.exists() and (not out.is_dir() or _strangers(out)):
        raise InputError(f"{out} exists and is not an empty folder. Choose another place for the shards.")
    return None


def require_space(out: Path, needed: int) -> None:
    existing = next(folder for folder in (out.resolve(), *out.resolve().parents) if folder.exists())
    free = shutil.disk_usage(existing).free + sum(path.stat().st_size for path in out.glob(f"{_STAGE}/*"))
    if needed > free:
        raise InputError(
            f"the shards need {needed / 2**20:,.0f} MiB, but the disk of {out} has {free / 2**20:,.0f} MiB free. "
            "Make room, or put them on another disk."
        )


@contextmanager
def locked(lock: Path) -> Iterator[None]:
    """One writer at a time. A full or read-only disk in the block becomes an `InputError`."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            yield
    except OSError as error:
        raise InputError(
            f"cannot write shards in {lock.parent}: {error.strerror or error}. Make room, or choose another folder."
        ) from None


def write_once(out: Path, origin: str, write: Callable[[Path], Manifest]) -> Manifest:
    """Have `write` fill a hidden folder, then move its shards into `out`, unless another process has."""
    with locked(out / _LOCK):
        if manifest := finished_shards(out, origin):
            return manifest
        _clear_leftovers(out)
        stage = out / _STAGE
        stage.mkdir()
        try:
            manifest = write(stage)
            with (stage / UNFINISHED).open("w", encoding="utf-8") as stream:
                stream.write(manifest.model_dump_json())
                stream.flush()
                os.fsync(stream.fileno())
            for shard in manifest.shards:
                (stage / (shard.name + UNFINISHED)).rename(out / shard.name)
            (stage / UNFINISHED).rename(out / MANIFEST_NAME)
        finally:
            _clear_leftovers(out)
        return manifest


def _orphans(out: Path) -> list[Path]:
    """Shards that a run had moved in when it died, which the staged manifest proves to be ours."""
    if not (out / _STAGE / UNFINISHED).exists():
        return []
    return [path for split in SPLITS for path in out.glob(f"{split}-{'[0-9]' * 6}.tar")]


def _strangers(out: Path) -> set[Path]:
    return {path for path in out.iterdir() if path.name not in (_LOCK, _STAGE, "lost+found")} - set(
        _orphans(out)
    )


def _clear_leftovers(out: Path) -> None:
    for path in _orphans(out):
        path.unlink()
    with suppress(FileNotFoundError):
        shutil.rmtree(out / _STAGE)
