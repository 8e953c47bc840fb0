"""Small real shards for the tests of the stream."""

import cv2
import numpy as np

from data_shards.ingest.sharding import write_shards
from data_shards.storage.cache import ImageCache
from data_shards.storage.pairs import PairReader


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def hazed(clear, transmission=0.6, airlight=220):
    return (clear * transmission + airlight * (1 - transmission)).round().astype(np.uint8)


def shard_images(folder, images):
    """`images` maps paths such as hazy/1_1.png to RGB arrays."""
    for name, image in images.items():
        path = folder / "raw" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image[..., ::-1])
    write_shards(folder / "raw", folder / "shards")
    return str(folder / "shards")


def shard_scenes(folder, clears, haze=hazed):
    images = {f"gt/{number:03}.png": clear for number, clear in enumerate(clears)}
    images |= {f"hazy/{number:03}.png": haze(clear) for number, clear in enumerate(clears)}
    return shard_images(folder, images)


def shard_noise(folder, count=4, height=40, width=56, seed=0):
    return shard_scenes(folder, [noise([seed, number], height, width) for number in range(count)])


def uncached(location, **options):
    return PairReader(location, "all", cache=ImageCache(budget=0), **options)


def same(first, second):
    return all(np.array_equal(one, other) for one, other in zip(first, second, strict=True))


def same_pixels(reader, other):
    return len(reader) == len(other) > 0 and all(same(reader[i], other[i]) for i in range(len(reader)))
