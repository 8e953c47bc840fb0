"""Lists and reads the files of a dataset in a folder or a zip."""

import os
import posixpath
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from data_shards.errors import InputError
from data_shards.images.decoding import SUFFIXES

MAX_FILE_BYTES = 512 * 2**20
MAX_ARCHIVE_BYTES = 512 * 2**30


class File(NamedTuple):
    size: int
    version: int
    """Changes when the content does: a modification time, or a zip's CRC."""
    load: Callable[[], bytes]
    inode: tuple[int, int] = (0, 0)
    """The inode number and ctime. Unlike the modification time, a copy never preserves these."""

    def read(self) -> bytes:
        if self.size > MAX_FILE_BYTES:
            raise InputError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB for one file")
        try:
            return self.load()
        except OSError as error:
            raise InputError(f"it cannot be read ({error.strerror})") from None
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise InputError("it is damaged inside the zip") from None
        except RuntimeError:
            raise InputError("it is encrypted or unusually compressed, so unpack the zip first") from None


Files = dict[str, File]
"""A dataset's files by their path inside it, with forward slashes."""


def suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def images_among(paths: Iterable[str]) -> list[str]:
    return sorted(path for path in paths if suffix(path) in SUFFIXES)


def file_at(path: Path) -> File:
    """Describe a file. A missing file or broken link is listed too, so that reading it reports its name."""
    try:
        status = path.stat()
    except OSError:
        return File(0, 0, path.read_bytes)

    def load() -> bytes:
        data = path.read_bytes() if stat.S_ISREG(status.st_mode) else b""
        if path.stat().st_mtime_ns != status.st_mtime_ns:
            raise InputError("it changed after it was listed")
        return data

    return File(status.st_size, status.st_mtime_ns, load, (status.st_ino, status.st_ctime_ns))


@contextmanager
def open_files(source: Path) -> Iterator[Files]:
    """List the files in a folder or a zip, without hidden files and other clutter."""
    if source.is_dir():
        yield dict(_walk(source, "", frozenset()))
        return
    try:
        archive = zipfile.ZipFile(source)
    except zipfile.BadZipFile:
        raise InputError(
            f"{source} is not a folder, a .csv or a complete zip. Unpack it, or download it again."
        ) from None
    with archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MAX_ARCHIVE_BYTES:
            raise InputError(
                f"{source} unpacks to {unpacked >> 30} GiB, over the limit of {MAX_ARCHIVE_BYTES >> 30} GiB "
                "for a zip. Unpack it and name the folder."
            )
        members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
        yield {
            path: File(member.file_size, member.CRC, partial(_unzip, archive, member))
            for path, member in members.items()
            if not path.endswith("/") and not any(map(_is_clutter, path.split("/")))
        }


def _unzip(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)  # Bounded, in case the declared size is false.


def _is_clutter(name: str) -> bool:
    return (name.startswith(".") and name != ".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "lost+found")


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, File]]:
    """List a folder. Symlinks are followed, since datasets are often built from them, but not in a cycle."""
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in list(os.scandir(folder)):
        # Names go into JSON, which cannot hold bytes that are not text.
        name = os.fsencode(entry.name).decode(errors="backslashreplace")
        if _is_clutter(name):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, f"{prefix}{name}/", ancestors | {real})
        else:
            yield prefix + name, file_at(folder / entry.name)
