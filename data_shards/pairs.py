"""The decoded pairs of one split: from the cache where it has room, else from the shards."""

import functools
import itertools
import math
import mmap
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

import cv2
import numpy as np

from data_shards.cache import ImageCache
from data_shards.images import Image, centre_crop, decode, shrink
from data_shards.manifest import Pair, Split, StoredImage
from data_shards.png_rows import top_rows
from data_shards.progress import Progress, silent
from data_shards.shard_reader import absolute, open_manifest, read_image
from data_shards.workers import thread_count

PIXEL_FORMAT = 1
"""Part of each cache entry's name. Raise it when decoding, resizing or the layout changes."""

# Workers and threads give the parallelism, and OpenCV's own thread pool does not survive a fork.
cv2.setNumThreads(0)


def read_size(pair: Pair, resize: int | None) -> tuple[int, int]:
    """The height and width at which both of the pair's images are read."""
    return shrunk_size(pair.hazy.height, pair.hazy.width, resize)


def shrunk_size(height: int, width: int, resize: int | None) -> tuple[int, int]:
    if resize is None or max(height, width) <= resize:
        return height, width
    factor = resize / max(height, width)
    return max(1, round(height * factor)), max(1, round(width * factor))


def decoded_bytes(pairs: Iterable[Pair], resize: int | None) -> int:
    """The room that these pairs take in the cache."""
    return _Layout(pairs, resize).size


class _Layout:
    """Where each image lies in a cache entry. An image that many pairs share lies there once."""

    def __init__(self, pairs: Iterable[Pair], resize: int | None) -> None:
        self.size = 0
        self.images: list[tuple[Pair, StoredImage]] = []
        self.places: list[tuple[tuple[int, int, int], int, int]] = []
        """Each pair's shape, and the offsets of its hazy and clear image."""
        offsets: dict[tuple[str, int, int], int] = {}
        for pair in pairs:
            shape = (*read_size(pair, resize), 3)
            hazy, clear = (
                (side.sha256, pair.hazy.height, pair.hazy.width) for side in (pair.hazy, pair.clear)
            )
            for key, image in ((hazy, pair.hazy), (clear, pair.clear)):
                if key not in offsets:
                    offsets[key] = self.size
                    self.images.append((pair, image))
                    self.size += math.prod(shape)
            self.places.append((shape, offsets[hazy], offsets[clear]))


@functools.lru_cache(maxsize=64)
def _split_layout(location: str, checksum: str, split: Split | Literal["all"], resize: int | None) -> _Layout:
    return _Layout(open_manifest(location).split(split), resize)


class PairReader:
    """`reader[i]` is a hazy image and its clear one, centre-cropped to match. Do not write to them.

    `resize` shrinks images whose longer side exceeds it. `masked` holds the keys of pairs to leave out.
    """

    def __init__(
        self,
        location: str,
        split: Split | Literal["all"],
        *,
        resize: int | None = None,
        masked: Collection[str] = (),
        cache: ImageCache | None = None,
        progress: Progress = silent,
    ) -> None:
        manifest = open_manifest(location)
        self.location = absolute(location)
        self.resize = resize
        layout = _split_layout(self.location, manifest.checksum, split, resize)
        pairs, masked = manifest.split(split), set(masked)
        kept = [index for index, pair in enumerate(pairs) if pair.key not in masked]
        self.pairs = [pairs[index] for index in kept]
        self._places = [layout.places[index] for index in kept]
        self._cache = cache or ImageCache()
        self._entry = f"{manifest.checksum[:24]}-{split}-{resize or 'full'}-v{PIXEL_FORMAT}", layout.size
        self._pixels: mmap.mmap | None = self._cache.open_or_fill(
            *self._entry, lambda: self._decode_all(layout, progress)
        )

    @property
    def cached(self) -> bool:
        return self._pixels is not None

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Image, Image]:
        if self._pixels is None:
            pair = self.pairs[index]
            return self._decode(pair, pair.hazy), self._decode(pair, pair.clear)
        shape, hazy, clear = self._places[index]
        return np.ndarray(shape, np.uint8, self._pixels, hazy), np.ndarray(
            shape, np.uint8, self._pixels, clear
        )

    def size(self, index: int) -> tuple[int, int]:
        return self._places[index][0][:2]

    def window(self, index: int, rows: slice, columns: slice) -> tuple[Image, Image]:
        """These rows and columns of `reader[index]`. From the shards, that is less to decode."""
        if self._pixels is None:
            pair = self.pairs[index]
            hazy, clear = (self._decode(pair, image, rows.stop) for image in (pair.hazy, pair.clear))
        else:
            hazy, clear = self[index]
        return hazy[rows, columns], clear[rows, columns]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pixels": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._pixels = self._cache.open(*self._entry)

    def _decode(self, pair: Pair, stored: StoredImage, rows: int | None = None) -> Image:
        """One side of the pair. With `rows`, only that many from the top are sure to be there."""
        data = read_image(self.location, stored)
        height, width = read_size(pair, self.resize)
        if (stored.height, stored.width) == (height, width):
            return decode(top_rows(data, rows) if rows else data)
        image = centre_crop(decode(data), pair.hazy.height, pair.hazy.width)
        if image.shape[:2] == (height, width):
            return image
        return shrink(image, height, width)

    def _decode_all(self, layout: _Layout, progress: Progress) -> Iterator[Image]:
        """In order, and only a few ahead of the writer, so that memory stays flat on a slow disk."""
        threads = thread_count()
        total = len(layout.images)
        with ThreadPoolExecutor(threads) as pool:
            futures = (pool.submit(self._decode, *image) for image in layout.images)
            ahead: deque[Future[Image]] = deque(itertools.islice(futures, 2 * threads))
            for done in range(1, total + 1):
                yield ahead.popleft().result()
                ahead.extend(itertools.islice(futures, 1))
                progress("Caching decoded images", done, total)
