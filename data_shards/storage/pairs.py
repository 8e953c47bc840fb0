"""Reads the decoded pairs of one split, from the cache where possible and otherwise from the shards."""

import functools
import hashlib
import itertools
import math
import os
from collections import Counter, deque
from collections.abc import Collection, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from data_shards.common.progress import Progress, silent
from data_shards.common.workers import thread_count
from data_shards.errors import InputError
from data_shards.images.decoding import Image, centre_crop, decode, shrink
from data_shards.storage.cache import INDEX_BYTES_PER_IMAGE, ImageCache
from data_shards.storage.cache_folder import ShardsInUse, is_made_on_first_use
from data_shards.storage.manifest import Pair, Split, StoredImage
from data_shards.storage.shard_reader import absolute, open_manifest, read_image

PIXEL_FORMAT = 1
"""Part of each cached image's key. Raise it when decoding or resizing gives other pixels than before."""

# All other fields are part of the cache key, so a new field that affects decoding is included by default.
_NOT_IN_KEY = frozenset({"path", "shard", "offset", "length", "perceptual_hash"})

# A forked loader worker inherits OpenCV's thread pool without its threads. 0 makes it run serially and leaves
# the pool alone, whereas 1 would wait forever for those threads to end.
os.register_at_fork(after_in_child=lambda: cv2.setNumThreads(0))


def read_size(pair: Pair, resize: int | None) -> tuple[int, int]:
    """The height and width at which both of the pair's images are read."""
    return shrunk_size(pair.hazy.height, pair.hazy.width, resize)


def shrunk_size(height: int, width: int, resize: int | None) -> tuple[int, int]:
    if resize is None or max(height, width) <= resize:
        return height, width
    factor = resize / max(height, width)
    return max(1, round(height * factor)), max(1, round(width * factor))


def decoded_bytes(pairs: Iterable[Pair], resize: int | None) -> int:
    """Return the number of bytes that these pairs take in the cache."""
    return int((_Layout(pairs, resize).sizes + INDEX_BYTES_PER_IMAGE).sum())


def expected_cached_share(pairs: Iterable[Pair], resize: int | None, room: int) -> float:
    """What `PairReader.cached_share` will be for these pairs, given `room` bytes of an empty cache."""
    layout = _Layout(pairs, resize)
    return layout.read_share((np.cumsum(layout.sizes + INDEX_BYTES_PER_IMAGE) <= room).tolist())


def _image_key(pair: Pair, image: StoredImage, resize: int | None) -> bytes:
    fields = [item for item in vars(image).items() if item[0] not in _NOT_IN_KEY]
    recipe = PIXEL_FORMAT, fields, pair.hazy.height, pair.hazy.width, read_size(pair, resize)
    return hashlib.sha256(repr(recipe).encode()).digest()[:16]


class _Layout:
    """The distinct images of some pairs. Those that most pairs share come first, and so are cached first."""

    def __init__(self, pairs: Iterable[Pair], resize: int | None) -> None:
        shapes, keys = [], []
        for pair in pairs:
            shapes.append((*read_size(pair, resize), 3))
            keys += [_image_key(pair, pair.hazy, resize), _image_key(pair, pair.photo, resize)]
        rows = {key: row for row, (key, _) in enumerate(Counter(keys).most_common())}
        origins = {key: divmod(position, 2) for position, key in enumerate(keys)}
        self.keys = np.frombuffer(b"".join(rows), np.uint64).reshape(-1, 2)
        self.origins = [origins[key] for key in rows]
        """For each image, the index of a pair that has it, and 0 if it is the hazy side or 1 if the clear."""
        self.sizes = np.array([math.prod(shapes[index]) for index, _ in self.origins], np.int64)
        self.pairs = [
            (shape, rows[hazy], rows[clear])
            for shape, hazy, clear in zip(shapes, keys[::2], keys[1::2], strict=True)
        ]
        """Each pair's shape, and the rows of `keys` that belong to its hazy and its clear image."""

    def read_share(self, is_cached: list[bool]) -> float:
        hits = sum(is_cached[hazy] + is_cached[clear] for _, hazy, clear in self.pairs)
        return hits / (2 * len(self.pairs)) if self.pairs else 1.0


class _Selection(NamedTuple):
    split: Split | Literal["all"]
    masked: frozenset[str]
    swapped: frozenset[str]

    def pairs(self, location: str) -> list[Pair]:
        pairs = open_manifest(location).split(self.split, self.swapped)
        return [pair for pair in pairs if pair.key not in self.masked]


@functools.lru_cache(maxsize=64)
def _split_layout(location: str, version: str, selection: _Selection, resize: int | None) -> _Layout:
    return _Layout(selection.pairs(location), resize)


class PairReader:
    """`reader[i]` is a hazy image and its clear one, centre-cropped to match. Do not write to them.

    `location` is a folder or URL of shards. `resize` shrinks images whose longer side exceeds it. `masked`
    holds the keys of pairs to leave out, and `swapped` those that a fold moves between training and
    validation. Making a reader decodes as many of its images into `cache` as fit, and reports that to
    `progress`. They stay cached for as long as the reader exists.
    """

    def __init__(
        self,
        location: str,
        split: Split | Literal["all"],
        *,
        resize: int | None = None,
        masked: Collection[str] = (),
        swapped: Collection[str] = (),
        cache: ImageCache | None = None,
        progress: Progress = silent,
    ) -> None:
        self.location = absolute(location)
        self.resize = resize
        self._shards_in_use = ShardsInUse() if is_made_on_first_use(location) else None
        manifest, selection = (
            open_manifest(location),
            _Selection(split, frozenset(masked), frozenset(swapped)),
        )
        self.pairs, self.is_paired = selection.pairs(location), manifest.is_paired
        self._layout = _split_layout(self.location, manifest.checksum + manifest.origin, selection, resize)
        self._cache = cache or ImageCache()
        self._places = self._cache.find_or_add(
            self._layout.keys, self._layout.sizes, lambda rows: self._decode_rows(rows, progress)
        )

    @property
    def cached(self) -> bool:
        """Whether every image is cached, so that reading decodes nothing."""
        return None not in self._places

    @property
    def cached_share(self) -> float:
        """The share of reads, over all pairs and both sides, that the cache serves."""
        return self._layout.read_share([place is not None for place in self._places])

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Image, Image]:
        if not self.is_paired:
            raise InputError(
                f"{self.location} holds hazy photos with no ground truth. Use a dataset of pairs."
            )
        return self._read(index, 0), self._read(index, 1)

    def images(self, index: int) -> tuple[Image, Image | None]:
        """Like `reader[index]`, but it also reads hazy photos, whose clear image is None."""
        return self._read(index, 0), self._read(index, 1) if self.is_paired else None

    def _read(self, index: int, side: int) -> Image:
        layout = self._layout.pairs[index]
        place = self._places[layout[2] if side else layout[1]]
        return np.ndarray(layout[0], np.uint8, *place) if place else self._decode(index, side)

    def size(self, index: int) -> tuple[int, int]:
        return self._layout.pairs[index][0][:2]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_places": None, "_shards_in_use": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._places = self._cache.find(self._layout.keys)

    def _decode(self, index: int, side: int) -> Image:
        pair = self.pairs[index]
        stored = (pair.hazy, pair.photo)[side]
        image = centre_crop(decode(read_image(self.location, stored)), pair.hazy.height, pair.hazy.width)
        size = read_size(pair, self.resize)
        return image if image.shape[:2] == size else shrink(image, *size)

    def _decode_rows(self, rows: list[int], progress: Progress) -> Generator[Image, None, None]:
        """Decode in order, a few images ahead of the writer, so that a slow disk does not fill memory."""
        threads = thread_count()
        with ThreadPoolExecutor(threads) as pool:
            futures = (pool.submit(self._decode, *self._layout.origins[row]) for row in rows)
            ahead: deque[Future[Image]] = deque(itertools.islice(futures, 2 * threads))
            for done in range(1, len(rows) + 1):
                image = ahead.popleft().result()
                ahead.extend(itertools.islice(futures, 1))
                progress("Caching decoded images", done, len(rows))
                yield image
