"""The manifest of a folder of shards: each image's position, size and hashes, and each pair's split."""

import hashlib
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Final, Literal, get_args

import fsspec
from pydantic import BaseModel, ValidationError

from data_shards.errors import InputError

FORMAT_VERSION: Final = 1
MANIFEST_NAME = "manifest.json"

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
_SWAPPED = {"train": "val", "val": "train", "test": "test"}


class StoredImage(BaseModel):
    path: str
    """The original file's path inside the dataset."""
    shard: str
    offset: int
    length: int
    height: int
    """The height of the decoded, upright image."""
    width: int
    sha256: str
    perceptual_hash: str
    """The hash of the part that is trained on, without any border that is cropped away."""
    file_sha256: str = ""
    """The hash of the original file, if the shard holds an 8-bit conversion of it."""


class Pair(BaseModel):
    """A hazy image and its ground truth, which is centre-cropped to the hazy one's size when read."""

    key: str
    scene: str
    split: Split
    hazy: StoredImage
    clear: StoredImage | None
    """None for a hazy photo, which is scored without a reference and never trains."""

    @property
    def images(self) -> list[StoredImage]:
        return [self.hazy, self.clear] if self.clear else [self.hazy]

    @property
    def photo(self) -> StoredImage:
        """The image by which copies of this pair's photo are recognised."""
        return self.clear or self.hazy


class ShardFile(BaseModel):
    name: str
    length: int
    sha256: str


class Manifest(BaseModel):
    format: Literal[1] = FORMAT_VERSION
    shards: list[ShardFile]
    pairs: list[Pair]
    notes: list[str] = []
    """Notes for the user on what sharding inferred or did."""
    origin: str = ""
    """A fingerprint of the files and options that the shards were made from."""
    masks_scenes: bool = False
    """Whether a scene may hold different pictures (frames or tiles), so that masking must follow scenes."""
    val_is_default: bool | None = None
    """Whether sharding chose the validation scenes unasked. None in the shards of version 0.1.0."""

    def split(self, split: Split | Literal["all"], swapped: Collection[str] = ()) -> list[Pair]:
        """The pairs of `split`, after those with `swapped` keys change sides between `train` and `val`."""
        swapped = frozenset(swapped)
        return [
            pair
            for pair in self.pairs
            if split in (_SWAPPED[pair.split] if pair.key in swapped else pair.split, "all")
        ]

    @property
    def is_paired(self) -> bool:
        """False for shards of hazy photos. No shards hold both kinds."""
        return all(pair.clear for pair in self.pairs[:1])

    @property
    def has_default_val(self) -> bool:
        """Whether neither the dataset nor the user chose the validation split. Older shards say in a note."""
        if self.val_is_default is not None:
            return self.val_is_default
        notes = "\n".join(self.notes)
        if carved := re.search(r"^Held out (\d+) of (\d+) scenes as val", notes, re.MULTILINE):
            return int(carved[1]) == max(1, round(0.1 * int(carved[2])))
        return bool(re.search(r"so by custom \d+-\d+ are val", notes))

    @cached_property
    def checksum(self) -> str:
        """A hash of the images, their order, scenes and splits. It ignores where and how they are packed."""
        return pairs_checksum((p.hazy.sha256, p.photo.sha256, p.split, p.scene) for p in self.pairs)


def pairs_checksum(rows: Iterable[tuple[str, str, str, str]]) -> str:
    """Each row is a pair's hazy hash, clear hash, split and scene."""
    return hashlib.sha256("\n".join(map(" ".join, rows)).encode()).hexdigest()


def read_manifest(location: str) -> Manifest:
    """The manifest of the shards in a folder or at an `s3://` URL."""
    filesystem, root = fsspec.url_to_fs(location)
    try:
        return Manifest.model_validate_json(filesystem.cat_file(f"{root}/{MANIFEST_NAME}"))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{location} holds no {MANIFEST_NAME}. Make shards with `hazesweep shard`."
        ) from None
    except ValidationError:
        raise InputError(
            f"{location}/{MANIFEST_NAME} is damaged, or is from a newer hazesweep. Shard the dataset again."
        ) from None
