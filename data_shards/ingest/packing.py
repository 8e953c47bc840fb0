"""Writes pairs into WebDataset tars, with a separate series of shards for each split."""

import json
import os
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from data_shards.common.files import file_sha256
from data_shards.common.progress import Progress
from data_shards.common.workers import in_parallel
from data_shards.errors import InputError
from data_shards.ingest.examination import ImageInfo, ValidPair
from data_shards.ingest.files import Files, suffix
from data_shards.storage.manifest import SPLITS, Pair, ShardFile, Split, StoredImage

SHARD_BYTES = 128 * 2**20
UNFINISHED = ".unfinished"
"""The suffix of a shard's name until all the shards are written."""


class Sample(NamedTuple):
    key: str
    scene: str
    split: Split
    pair: ValidPair


def pack(
    files: Files, samples: Sequence[Sample], folder: Path, progress: Progress
) -> tuple[list[ShardFile], list[Pair]]:
    shards: list[ShardFile] = []
    pairs: list[Pair] = []
    with in_parallel(partial(_write_shard, files, folder), _plan(samples)) as outcomes:
        for shard, stored in outcomes:
            shards.append(shard)
            pairs += stored
            progress("Writing shards", len(pairs), len(samples))
    return shards, sorted(pairs, key=lambda pair: pair.key)


def _plan(samples: Sequence[Sample]) -> list[tuple[str, list[Sample]]]:
    shards: dict[str, list[Sample]] = {}
    for split in SPLITS:
        number = filled = 0
        for sample in samples:
            if sample.split == split:
                if filled >= SHARD_BYTES:
                    number, filled = number + 1, 0
                shards.setdefault(f"{split}-{number:06}.tar", []).append(sample)
                filled += sum(info.length for info in sample.pair.sides.values())
    return list(shards.items())


def _write_shard(files: Files, folder: Path, job: tuple[str, list[Sample]]) -> tuple[ShardFile, list[Pair]]:
    from webdataset import TarWriter  # Here, because it imports torch.

    class FileTarWriter(TarWriter):  # type: ignore[misc]
        @staticmethod
        def tarmode(*_: object) -> str:
            return "w"  # The same tar as the stock mode for pipes, which copies everything 10 KiB at a time.

    name, samples = job
    path = folder / (name + UNFINISHED)
    with path.open("wb") as stream:
        with FileTarWriter(stream, encoder=False, mtime=0) as writer:
            writer.tarstream.copybufsize = SHARD_BYTES
            for key, scene, split, pair in samples:
                paths = {side: info.path for side, info in pair.sides.items()}
                about = {**paths, "scene": scene, "split": split}
                images = {_field(side, info): _reread(files, info) for side, info in pair.sides.items()}
                writer.write({"__key__": key, "json": json.dumps(about).encode(), **images})
        stream.flush()
        os.fsync(stream.fileno())
    return _read_back(path, name, samples)


def _read_back(path: Path, name: str, samples: list[Sample]) -> tuple[ShardFile, list[Pair]]:
    """Take the offsets from the tar itself, which also proves that every image is there in full."""
    with tarfile.open(path, "r:") as tar:
        members = {member.name: member for member in tar}

    def stored(key: str, side: str, info: ImageInfo) -> StoredImage:
        member = members[f"{key}.{_field(side, info)}"]
        if member.size != info.length:
            raise _changed(info)
        return StoredImage(shard=name, offset=member.offset_data, **info._asdict())

    pairs = []
    for key, scene, split, pair in samples:
        sides = {side: stored(key, side, info) for side, info in pair.sides.items()}
        pairs.append(Pair(key=key, scene=scene, split=split, hazy=sides["hazy"], clear=sides.get("clear")))
    return ShardFile(name=name, length=path.stat().st_size, sha256=file_sha256(path)), pairs


def _field(side: str, info: ImageInfo) -> str:
    return side + (".png" if info.file_sha256 else suffix(info.path).replace("jpeg", "jpg"))


def _reread(files: Files, info: ImageInfo) -> bytes:
    try:
        return files[info.path].read()
    except InputError:
        raise _changed(info) from None


def _changed(info: ImageInfo) -> InputError:
    return InputError(
        f"{info.path} changed while it was being sharded. Run again when nothing is writing to it."
    )
