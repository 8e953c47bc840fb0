"""Augmented crop pairs per core-second: plain WebDataset beside hazesweep, on the same shards.

    python -m benchmarks.crops --data FOLDER [FOLDER ...]

Each folder holds `hazy` and `gt`. Its pairs are shifted and repeated into a larger temporary set of PNGs.
Every reader delivers batches of random crops in all eight orientations.
"""

import argparse
import io
import itertools
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
import webdataset

from benchmarks.measuring import enlarge
from data_shards.common.workers import serial_opencv
from data_shards.images.decoding import Image
from data_shards.ingest.sharding import write_shards
from data_shards.storage.cache import ImageCache
from data_shards.storage.manifest import read_manifest
from data_shards.storage.pairs import PairReader, decoded_bytes
from data_shards.stream.mixed_stream import MixedStream

CROP = 240
BATCH = 8


def with_pillow(data: bytes) -> Image:
    return np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGB"))


def with_opencv(data: bytes) -> Image:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB))


def plain_webdataset(shards: Path, decoder: Callable[[bytes], Image]) -> Iterator[Any]:
    generator = random.Random(0)

    def crop_pair(sample: dict[str, bytes]) -> tuple[Image, ...]:
        hazy, clear = decoder(sample["hazy.png"]), decoder(sample["clear.png"])
        top, left = (generator.randint(0, side - CROP) for side in hazy.shape[:2])
        turns, direction = generator.randrange(4), generator.choice([1, -1])
        crops = (image[top : top + CROP, left : left + CROP] for image in (hazy, clear))
        return tuple(np.ascontiguousarray(np.rot90(crop, turns)[:, ::direction]) for crop in crops)

    tars = [str(path) for path in sorted(shards.glob("*.tar"))]
    dataset = webdataset.WebDataset(tars, shardshuffle=False, resampled=True)
    yield from dataset.shuffle(16, initial=16).map(crop_pair).batched(BATCH)


def hazesweep(shards: Path, cache: ImageCache) -> Iterator[Any]:
    sources = {"data": PairReader(str(shards), "all", cache=cache)}
    stream = MixedStream(
        sources, {0: {"data": 1}}, batch=BATCH, crop=CROP, seed=0, augment={"data": "flip_rotate"}
    )
    return map(stream.__getitem__, itertools.count())


def rate(batches: Iterator[Any], seconds: float) -> float:
    start, crops = time.process_time(), 0
    while (spent := time.process_time() - start) < seconds:
        next(batches)
        crops += BATCH
    return crops / spent


def compare(shards: Path, cache: Path, seconds: float, rounds: int, stores: bool) -> dict[str, float]:
    """Median rates. The readers take turns, so that a busy spell slows them all alike."""
    nine_tenths = int(0.9 * decoded_bytes(read_manifest(str(shards)).pairs, None))
    readers = {
        "WebDataset, Pillow": plain_webdataset(shards, with_pillow),
        "WebDataset, OpenCV": plain_webdataset(shards, with_opencv),
        "hazesweep, no cache": hazesweep(shards, ImageCache(cache, 0)),
        "hazesweep, 90% cached": hazesweep(shards, ImageCache(cache / "small", nine_tenths)),
        "hazesweep, cached": hazesweep(shards, ImageCache(cache, 10**12)),
    }
    if stores:
        from benchmarks import patch_stores

        pairs = PairReader(str(shards), "all", cache=ImageCache(cache, 10**12))
        readers |= patch_stores.readers(pairs, cache, BATCH, CROP)
    for batches in readers.values():  # Build the store, then touch its pages.
        next(batches)
        rate(batches, seconds)
    rates = [{name: rate(batches, seconds) for name, batches in readers.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in rates) for name in readers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--pairs", type=int, default=45, help="size of the temporary set")
    parser.add_argument("--seconds", type=float, default=1, help="CPU seconds per reader and round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--stores", action="store_true", help="add LMDB and LitData")
    options = parser.parse_args()
    for data in options.data:
        with tempfile.TemporaryDirectory() as name, serial_opencv():
            shards = Path(name, "shards")
            write_shards(enlarge(data, Path(name, "images"), options.pairs), shards)
            image = read_manifest(str(shards)).pairs[0].hazy
            rates = compare(shards, Path(name) / "cache", options.seconds, options.rounds, options.stores)
        print(f"{image.width}x{image.height}, {options.pairs} pairs: {CROP}-pixel crop pairs per core-second")
        for reader, crops in rates.items():
            print(f"  {reader:24}{crops:10,.1f}{crops / rates['WebDataset, Pillow']:10,.2f}x")
        gain = rates["hazesweep, 90% cached"] / rates["hazesweep, no cache"]
        print(f"  Room for nine tenths of the images is {gain:.1f} times as fast as no cache.")


if __name__ == "__main__":
    main()
