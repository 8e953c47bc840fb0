import gc
import shutil
from pathlib import Path

from pydantic import BaseModel

from data_shards.cache import CacheEntry, ImageCache
from data_shards.cache_folder import cache_root
from data_shards.errors import InputError


class CacheReport(BaseModel):
    folder: str
    budget: int
    entries: list[CacheEntry]
    shards_folder: str
    shards: dict[str, int]
    """Bytes of each dataset that was sharded on first use."""
    freed: int


def cache(clear: bool = False, shards: bool = False) -> CacheReport:
    """What is cached. `clear` removes decoded images that are not in use and, with `shards`, those too."""
    gc.collect()  # A finished training run in this process holds its images until collected.
    images, shards_folder = ImageCache(), cache_root() / "shards"
    freed = images.clear() if clear else 0
    sizes = {folder: _bytes_in(folder) for folder in sorted(shards_folder.glob("*/"))}
    if clear and shards:
        if any(entry.in_use for entry in images.entries()):
            raise InputError("a running sweep is using the cache, and may need its shards. Let it end first.")
        for folder in list(sizes):
            shutil.rmtree(folder)
            freed += sizes.pop(folder)
    return CacheReport(
        folder=str(images.folder),
        budget=images.budget,
        entries=images.entries(),
        shards_folder=str(shards_folder),
        shards={folder.name: size for folder, size in sizes.items()},
        freed=freed,
    )


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())
