import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from data_shards.errors import InputError
from sweeps.analysis.leaderboard import rank
from sweeps.common.paths import CHECKPOINTS_NAME, HEADER_NAME, LOG_NAME, PathLike
from sweeps.record.record import is_free, read_record
from sweeps.record.writer import locked
from sweeps.submission.receipt import read_receipt

# W&B's files are large, and `sync` makes them again.
NOT_COPIED = (CHECKPOINTS_NAME, "wandb")


class Pulled(BaseModel):
    out: str
    winner: str | None
    """The best trial's checkpoint. None if no trial has finished."""


def pull(run: PathLike, out: PathLike | None = None) -> Pulled:
    """Copy the record and the best checkpoint of the run folder `run` from a cluster, or update the copy.

    The copy goes to `out`. By default that is `run` itself for Kubernetes, and otherwise `runs/<name>`.
    """
    source = Path(run)
    receipt = read_receipt(source)
    kubernetes = receipt.kubernetes if receipt else None
    target = Path(out or (source if kubernetes else Path("runs", source.resolve().name)))
    if not kubernetes and read_record(source) and target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"the run is already in {target}. Name another folder with --out.")
    if not (target / HEADER_NAME).exists() and not is_free(target):
        raise InputError(f"{target} exists and is not a run folder. Name another with --out.")
    with locked(target), tempfile.TemporaryDirectory(dir=target, prefix=".pull-") as arrived:
        with tempfile.TemporaryFile(dir=target) as archive:
            if receipt and kubernetes:
                kubernetes.read_storage(["hazesweep", "pack", receipt.out], archive)
            else:
                pack(source, archive)
            archive.seek(0)
            _unpack(archive, arrived)
        _refuse_loss(Path(arrived), target)
        # Move the log last, so that it never names a checkpoint that has not arrived.
        for path in sorted(Path(arrived).rglob("*"), key=lambda path: path.name == LOG_NAME):
            if path.is_file():
                (place := target / path.relative_to(arrived)).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, place)
    winner = _winner(target)
    return Pulled(out=str(target), winner=winner and str(winner))


def pack(run: PathLike, into: IO[bytes]) -> None:
    """Write the files that `pull` copies to `into`, as a tar stream. The sweep may still be running."""
    folder, winner = Path(run), _winner(Path(run))
    kept = [path for path in sorted(folder.glob("[!.]*")) if path.name not in NOT_COPIED]
    with tarfile.open(fileobj=into, mode="w|", dereference=True) as archive:
        for path in [*_visible_files(kept), *([winner] if winner else [])]:
            # The middle of a trial's long log is deleted as the log grows.
            with suppress(FileNotFoundError), path.open("rb") as file:
                name = str(path.relative_to(folder))
                archive.addfile(archive.gettarinfo(arcname=name, fileobj=file), file)


def _visible_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from _visible_files(sorted(path.glob("[!.]*"))) if path.is_dir() else [path]


def _winner(folder: Path) -> Path | None:
    ranked = (row for row in rank(read_record(folder)).rows if row.checkpoint)
    return next((path for row in ranked if (path := Path(str(row.checkpoint))).is_file()), None)


def _unpack(archive: IO[bytes], folder: str) -> None:
    try:
        with tarfile.open(fileobj=archive) as opened:
            for member in opened:
                if not (member.isfile() or member.isdir()) or {"/", ".."} & set(Path(member.name).parts):
                    raise tarfile.TarError(f"{member.name} does not belong in a run folder")
                if content := opened.extractfile(member):
                    (path := Path(folder, member.name)).parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
    except tarfile.TarError as error:
        raise InputError(f"the copy arrived damaged ({error}). Nothing was changed. Pull again.") from None


def _refuse_loss(arrived: Path, target: Path) -> None:
    new = read_record(arrived)
    if not (target / HEADER_NAME).exists():
        return
    ours, theirs = (
        (folder / LOG_NAME).read_bytes() if (folder / LOG_NAME).exists() else b""
        for folder in (target, arrived)
    )
    if read_record(target).header.id != new.header.id or not theirs.startswith(ours[: ours.rfind(b"\n") + 1]):
        raise InputError(
            f"{target} holds results that the cluster's run lacks. Name another folder with --out."
        )
