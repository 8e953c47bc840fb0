"""Finds duplicate photos, even if they are re-encoded, resized or mirrored.

The hash is the signs of the lowest DCT frequencies (Zauner, 2010). Near hashes are found by bit sampling
(Indyk and Motwani, 1998). It does not find a crop of a photo, nor the same place framed differently.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from data_shards.images.decoding import Image
from data_shards.storage.manifest import Pair

Thumbnail = NDArray[np.float32]

HASH_BITS = 256
SAME_PHOTO_BITS = 32
"""Hashes that differ in no more bits than this show one photo."""

# With these, the search misses about one in 10,000 matches at the threshold, and far fewer below it.
_SAMPLES, _SAMPLE_BITS = 80, 16
_MIRROR = np.tile(np.array([0, 1], np.uint8), HASH_BITS // 2)


def thumbnail(image: Image) -> Thumbnail:
    """64 x 64 grey levels. Two steps, because averaging by a whole factor is several times faster."""
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (256, 256), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(grey, (64, 64), interpolation=cv2.INTER_AREA), np.float32)


def perceptual_hash(small: Thumbnail) -> str:
    frequencies = cv2.dct(small)[:16, :16]
    if np.count_nonzero(np.abs(frequencies) > 1) < HASH_BITS // 2:
        # The signs of a blank or a plain gradient mean nothing, so such an image matches only itself.
        return hashlib.sha256(small.tobytes()).hexdigest()
    return np.packbits(frequencies > 0).tobytes().hex()


def hash_distance(first: str, second: str) -> int:
    return (int(first, 16) ^ int(second, 16)).bit_count()


def same_photos(hashes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each pair of distinct hashes that show the same photo, in near-linear time."""
    distinct = sorted(set(hashes))
    digests = np.frombuffer(bytes.fromhex("".join(distinct)), np.uint8).reshape(-1, HASH_BITS // 8)
    upright = np.unpackbits(digests, axis=1)
    bits = np.concatenate([upright, upright ^ _MIRROR])
    words, columns = np.packbits(bits, axis=1).view(np.uint64), np.ascontiguousarray(bits.T)
    random = np.random.RandomState(0)  # Frozen across NumPy releases, as splits must be.
    found: set[tuple[int, int]] = set()
    for _ in range(_SAMPLES):
        buckets = np.zeros(len(bits), np.uint16)
        for column in random.choice(HASH_BITS, _SAMPLE_BITS, replace=False):
            buckets = buckets << 1 | columns[column]
        for first, second in _bucket_mates(buckets):
            near = np.bitwise_count(words[first] ^ words[second]).sum(axis=1) <= SAME_PHOTO_BITS
            found.update(map(tuple, (np.stack([first[near], second[near]], 1) % len(distinct)).tolist()))
    return ((distinct[first], distinct[second]) for first, second in found if first != second)


def masked_keys(training: Mapping[str, Sequence[Pair]], held_out: Sequence[Pair]) -> dict[str, set[str]]:
    """Return, per `training` source, the keys of the pairs whose photo is among the `held_out` pairs."""
    held_files = {image.sha256 for pair in held_out for image in pair.images}
    held = {pair.photo.perceptual_hash for pair in held_out}
    trained = [pair for pairs in training.values() for pair in pairs]
    leaked = set(held)
    for match in _matches([*held_out, *trained]):
        if not held.isdisjoint(match):
            leaked.update(match)
    return {
        source: {
            pair.key
            for pair in pairs
            if pair.photo.perceptual_hash in leaked or {image.sha256 for image in pair.images} & held_files
        }
        for source, pairs in training.items()
    }


def _matches(pairs: Sequence[Pair]) -> Iterator[tuple[str, str]]:
    """The hashes of `Pair.photo` that show one photo. A hazy photo may also match a pair's hazy side."""
    yield from same_photos([pair.photo.perceptual_hash for pair in pairs])
    if alone := {pair.hazy.perceptual_hash for pair in pairs if pair.clear is None}:
        photos = defaultdict(set)
        for pair in pairs:
            photos[pair.hazy.perceptual_hash].add(pair.photo.perceptual_hash)
        near = [*same_photos(list(photos)), *((each, each) for each in alone)]
        for one, other in [*near, *(match[::-1] for match in near)]:
            yield from ((one, photo) for photo in photos[other] if one in alone)


def photo_groups(sources: Mapping[str, Sequence[Pair]]) -> dict[str, dict[str, str]]:
    """Name the group of each pair, by source and key. A shared scene, file or photo joins two pairs.

    A group is named by its content, so the order and the names of the sources do not matter.
    """
    parents: dict[str, str] = {}

    def root(node: str) -> str:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = node = parents[parent]
        return node

    def join(*nodes: str) -> None:
        roots = set(map(root, nodes))
        parents.update(dict.fromkeys(roots, min(roots)))

    for name, pairs in sources.items():
        for pair in pairs:
            join(
                pair.hazy.sha256, pair.photo.sha256, pair.photo.perceptual_hash, f"scene {name} {pair.scene}"
            )
    for match in _matches([pair for pairs in sources.values() for pair in pairs]):
        join(*match)
    return {name: {pair.key: root(pair.photo.sha256) for pair in pairs} for name, pairs in sources.items()}


def _bucket_mates(buckets: NDArray[np.uint16]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yield every pair of indices that share a bucket, in batches."""
    order = np.argsort(buckets, kind="stable")
    ordered, starts = buckets[order], np.arange(len(order))
    for gap in range(1, len(order)):
        starts = starts[starts + gap < len(order)]
        starts = starts[ordered[starts] == ordered[starts + gap]]
        if not len(starts):
            return
        yield order[starts], order[starts + gap]
