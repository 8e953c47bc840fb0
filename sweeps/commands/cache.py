import gc
import shutil
from pathlib import Path

from pydantic import BaseModel

from data_shards.storage.cache import CacheEntry, ImageCache
from data_shards.storage.cache_folder import first_use_shards, shards_unused


class CacheReport(BaseModel):
    folder: str
    budget: int
    entries: list[CacheEntry]
    shards_folder: str
    shards: dict[str, int]
    """Bytes of each dataset that was sharded on first use."""
    freed: int


def cache(clear: bool = False, shards: bool = False) -> CacheReport:
    """Report what is cached.

    `clear` first removes the decoded images that are not in use. With `shards`, it also removes the shards
    that were made on first use, and raises `InputError` if a running sweep may need them.
    """
    gc.collect()  # A finished training run in this process holds its images and shards until collected.
    images, shards_folder, freed = ImageCache(), first_use_shards(), 0
    if clear and shards and shards_folder.is_dir():
        with shards_unused():
            for folder in shards_folder.glob("*/"):
                freed += _bytes_in(folder)
                shutil.rmtree(folder)
    if clear:
        freed += images.clear()
    return CacheReport(
        folder=str(images.folder),
        budget=images.budget,
        entries=images.entries(),
        shards_folder=str(shards_folder),
        shards={folder.name: _bytes_in(folder) for folder in sorted(shards_folder.glob("*/"))},
        freed=freed,
    )


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())
