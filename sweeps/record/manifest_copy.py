"""The copy of each source's manifest that a run folder keeps, which says what the run could train on."""

import gzip
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from data_shards.common.files import replacing
from data_shards.storage.manifest import Manifest

MANIFESTS_NAME = "manifests"


def keep_manifests(run: Path, manifests: Iterable[Manifest]) -> None:
    """Copy the manifests that the run folder lacks. The caller must hold the folder's lock."""
    (run / MANIFESTS_NAME).mkdir(exist_ok=True)
    for manifest in manifests:
        if not (path := _path(run, manifest.checksum)).exists():
            with replacing(path) as file:
                file.write(gzip.compress(manifest.model_dump_json().encode(), compresslevel=1, mtime=0))


def kept_manifest(run: Path, checksum: str) -> Manifest | None:
    """The manifest with this checksum, or None if the run folder has no intact copy of it."""
    with suppress(OSError, EOFError, zlib.error, ValidationError):
        return Manifest.model_validate_json(gzip.decompress(_path(run, checksum).read_bytes()))
    return None


def _path(run: Path, checksum: str) -> Path:
    return run / MANIFESTS_NAME / f"{checksum[:16]}.json.gz"
