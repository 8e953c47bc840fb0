"""Pre-cut patches in LMDB, as BasicSR users make them, and in LitData. Needs `lmdb` and `litdata`.

They crop, flip and turn with hazesweep's own routine, so that only the storage differs.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import litdata
import lmdb
import numpy as np

from data_shards.images.decoding import Image, encode_png
from data_shards.storage.pairs import PairReader
from data_shards.stream.window import orient

PATCH = 480
STRIDE = 240
ORIENTATIONS = [m for x in (1, -1) for y in (1, -1) for m in ((x, 0, 0, y), (0, x, y, 0))]

Patches = Iterator[list[Image]]


def readers(pairs: PairReader, folder: Path, batch: int, crop: int) -> dict[str, Iterator[Any]]:
    """Endless batches from each store. All pairs must have one size."""
    shape = (*(min(PATCH, side) for side in pairs.size(0)), 3)
    patches = list(_cut(pairs, *shape[:2]))

    def from_bytes(data: bytes) -> Image:
        return np.ndarray(shape, np.uint8, data)

    stores = {
        "LitData, PNG patches": _litdata(patches, folder / "litdata"),
        "LMDB, PNG patches": _lmdb(patches, folder / "png", encode_png, _from_png),
        "LMDB, raw patches": _lmdb(patches, folder / "raw", np.ndarray.tobytes, from_bytes),
    }
    return {name: _batches(store, batch, crop) for name, store in stores.items()}


def _cut(pairs: PairReader, height: int, width: int) -> Patches:
    spare = np.subtract(pairs.size(0), (height, width))
    corners = list(itertools.product(*([*range(0, room, STRIDE), room] for room in spare)))
    for index, (top, left) in itertools.product(range(len(pairs)), corners):
        yield [image[top : top + height, left : left + width] for image in pairs[index]]


def _from_png(data: bytes) -> Image:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB))


def _lmdb(
    patches: list[list[Image]], folder: Path, encode: Callable[[Image], bytes], decode: Callable[[Any], Image]
) -> Patches:
    keys = [(b"%d hazy" % number, b"%d clear" % number) for number in range(len(patches))]
    generator = random.Random(0)
    with lmdb.open(str(folder), map_size=1 << 36) as store:
        for pair_keys, pair in zip(keys, patches, strict=True):
            with store.begin(write=True) as writer:
                for key, image in zip(pair_keys, pair, strict=True):
                    writer.put(key, encode(image))
        with store.begin(buffers=True) as reader:
            for _ in itertools.count():
                yield [decode(reader.get(key)) for key in generator.choice(keys)]


def _litdata(patches: list[list[Image]], folder: Path) -> Patches:
    folder.mkdir()
    writer = litdata.streaming.Cache(str(folder), chunk_bytes="64MB")
    for number, (hazy, clear) in enumerate(patches):
        writer[number] = {"hazy": encode_png(hazy), "clear": encode_png(clear)}
    writer.done()
    writer.merge()
    for dataset in itertools.repeat(litdata.StreamingDataset(str(folder), shuffle=True)):
        for sample in dataset:
            yield [_from_png(sample["hazy"]), _from_png(sample["clear"])]


def _batches(patches: Patches, batch: int, crop: int) -> Iterator[Image]:
    generator = random.Random(0)
    while True:
        crops = np.empty((2, batch, crop, crop, 3), np.uint8)
        for row, pair in zip(range(batch), patches, strict=False):
            top, left = (generator.randint(0, side - crop) for side in pair[0].shape[:2])
            matrix = generator.choice(ORIENTATIONS)
            for side, image in enumerate(pair):
                orient(image[top : top + crop, left : left + crop], matrix, crops[side, row])
        yield crops
