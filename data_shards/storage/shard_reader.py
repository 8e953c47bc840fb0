"""Checked range reads from shards, in a folder or on S3."""

import errno
import functools
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import sleep
from typing import Any

import fsspec

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError, StorageError
from data_shards.storage.manifest import MANIFEST_NAME, Manifest, ShardFile, StoredImage, read_manifest

RETRY_PAUSES = (0.2, 1.0)
"""Seconds before each further attempt. s3fs retries dropped connections itself, but knows no checksums."""
CHUNK_BYTES = 16 << 20


# Kept alive: a forked worker that dropped its parent's client would close the parent's connections.
_filesystems: set[Any] = set()


class DamagedError(OSError):
    """The bytes read are not those that the manifest describes."""


@contextmanager
def storage_errors(location: str) -> Iterator[None]:
    """Turn a failure to read `location` into a `StorageError` that names it."""
    try:
        yield
    except DamagedError as error:
        raise StorageError(
            f"{location} is damaged: {error}. Copy it again, or shard the dataset again."
        ) from None
    except (FileNotFoundError, NotADirectoryError):
        raise StorageError(
            f"{location} is missing. Copy it again, or make it with `hazesweep shard`."
        ) from None
    except ImportError as error:
        raise StorageError(
            f"cannot read {location}: {error}. For s3:// URLs, install hazesweep with its `s3` extra."
        ) from None
    except Exception as error:
        # botocore is optional, and its errors share no base class with the built-in ones.
        if not isinstance(error, OSError) and not type(error).__module__.startswith("botocore"):
            raise
        remedy = (
            "Check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE), "
            "and AWS_ENDPOINT_URL if the store is not Amazon's."
            if location.startswith("s3://")
            else "Check the path and its permissions."
        )
        raise StorageError(f"cannot read {location}: {str(error).rstrip('.')}. {remedy}") from error


def absolute(location: str) -> str:
    """Return a location that does not depend on the working directory."""
    if "://" in location:
        return location.rstrip("/")
    return _locate(location)[1]


def open_manifest(location: str) -> Manifest:
    """`read_manifest`, parsed once per process while the file stays the same. Do not change the result."""

    def read(filesystem: Any, path: str) -> Manifest:
        filesystem.invalidate_cache()
        return _parsed_manifest(absolute(location), filesystem.ukey(path))

    return _retrying(read, f"{absolute(location)}/{MANIFEST_NAME}")


def read_image(location: str, image: StoredImage) -> bytes:
    """Read the `image` file's bytes from the shards at `location`, and verify their checksum."""

    def read(filesystem: Any, path: str) -> bytes:
        try:
            data: bytes = filesystem.cat_file(path, start=image.offset, end=image.offset + image.length)
        except OSError as error:
            if error.errno == errno.EINVAL and filesystem.size(path) <= image.offset:  # S3 refuses the range.
                raise DamagedError(f"it ends before {image.path}") from None
            raise
        if hashlib.sha256(data).hexdigest() != image.sha256:
            raise DamagedError(f"the checksum of {image.path} is wrong")
        return data

    return _retrying(read, f"{location}/{image.shard}")


def verify_shards(location: str, manifest: Manifest, progress: Progress = silent) -> None:
    """Read every shard whole, and name all that are missing or differ from the manifest."""
    faults = []
    for done, shard in enumerate(manifest.shards, 1):
        try:
            _retrying(functools.partial(_verify, shard), f"{absolute(location)}/{shard.name}")
        except InputError as error:
            if error.__cause__:  # The storage is at fault, so every other shard would fail too.
                raise
            faults.append(str(error))
        progress("Verifying shards", done, len(manifest.shards))
    if faults:
        raise InputError("\n".join(faults))


def _verify(shard: ShardFile, filesystem: Any, path: str) -> None:
    if (length := filesystem.size(path)) != shard.length:
        raise DamagedError(f"it has {length} bytes and should have {shard.length}")
    digest = hashlib.sha256()
    for start in range(0, length, CHUNK_BYTES):
        digest.update(filesystem.cat_file(path, start=start, end=min(start + CHUNK_BYTES, length)))
    if digest.hexdigest() != shard.sha256:
        raise DamagedError("its checksum is wrong")


def _retrying[Result](read: Callable[[Any, str], Result], name: str) -> Result:
    with storage_errors(name):
        for pause in RETRY_PAUSES:
            try:
                return read(*_locate(name))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                raise
            except OSError:
                sleep(pause)
        return read(*_locate(name))


def _locate(name: str) -> tuple[Any, str]:
    # fsspec keeps one connection per process, so asking at each read is cheap, and safe after a fork.
    filesystem, path = fsspec.url_to_fs(name)
    _filesystems.add(filesystem)
    return filesystem, path


@functools.lru_cache(maxsize=32)
def _parsed_manifest(location: str, version: str) -> Manifest:
    return read_manifest(location)
