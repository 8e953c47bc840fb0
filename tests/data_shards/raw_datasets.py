"""Tiny datasets as a user would have them."""

import shutil
from collections import Counter

import numpy as np
import PIL.Image

from data_shards.images.decoding import decode
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sharding import write_shards


def photo(scene, height=48, width=64):
    """Each scene has its own picture, which is the same at any size."""
    coarse = np.random.default_rng(scene).integers(0, 256, (18, 18, 3), np.uint8)
    return np.array(PIL.Image.fromarray(coarse).resize((width, height), PIL.Image.Resampling.BICUBIC))


def veiled(image, version=0):
    return (image // 2 + 100 + version % 25).astype(np.uint8)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(image).save(path, **options)


def write_pairs(root, pairs, scenes=None):
    """Write each (hazy, clear, ...) path. Unless `scenes` says otherwise, each clear path is a scene."""
    own = {}
    for index, (hazy, clear, *_) in enumerate(pairs):
        image = photo(scenes[index] if scenes else own.setdefault(clear, len(own)))
        save(root / clear, image)
        save(root / hazy, veiled(image, index))
    return root


def plain(count, folder=""):
    return [(f"{folder}hazy/s{100 + n}.png", f"{folder}gt/s{100 + n}.png") for n in range(count)]


def zipped(root):
    return root.parent / shutil.make_archive(str(root), "zip", root.parent, root.name)


def shard(source, name="shards", **options):
    return write_shards(source, source.parent / name, ShardOptions(**options))


def pairing(manifest):
    return {pair.hazy.path: pair.clear.path for pair in manifest.pairs}


def counts(manifest):
    found = Counter(pair.split for pair in manifest.pairs)
    return found["train"], found["val"], found["test"]


def notes(manifest):
    return "\n".join(manifest.notes)


def stored_bytes(folder, image):
    return (folder / image.shard).read_bytes()[image.offset : image.offset + image.length]


def stored_image(folder, image):
    return decode(stored_bytes(folder, image))
