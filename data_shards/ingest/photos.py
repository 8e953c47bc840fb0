"""Turns a folder of clear photos into pairs, whose hazy images are synthesised when they are read."""

import hashlib
import io
import posixpath
from functools import partial

import numpy as np

from data_shards.errors import InputError
from data_shards.images.decoding import decode, decode_depth, encode_png
from data_shards.ingest.files import File, Files, images_among, suffix
from data_shards.ingest.layout import Candidate, Layout
from data_shards.ingest.matching import Matches, match, matched
from data_shards.ingest.names import shared_folder, side_of, some, stem
from data_shards.ingest.options import Density, Haze, ShardOptions
from data_shards.ingest.pairing import groups, named_split
from data_shards.ingest.sides import describe, find_sides
from data_shards.ingest.synthetic import Field, add_haze


def add_hazy_side(files: Files, haze: Haze, options: ShardOptions, by_words_alone: bool = False) -> Layout:
    """Pair each photo with its hazy versions, which are added to `files`."""
    images = images_among(files)
    sides = find_sides(images, options, by_words_alone)
    photos = sides["clear"]
    # In a paired dataset, use the clear side. In an album, foggy_morning.jpg is a photo like any other.
    if not options.clear and len(photos) <= len(sides[None]):
        photos = sorted([*photos, *sides[None], *sides["hazy"]])
    elif not by_words_alone:
        # The folder that --clear names may hold each photo's depth map too.
        depth_named = {path for path in photos if side_of(stem(path)) == "depth"}
        if len(depth_named) < len(photos):
            photos = [path for path in photos if path not in depth_named]
            sides["depth"] += sorted(depth_named)
    if not photos:
        raise InputError(
            f"no image looks like a clear photo. Found: {describe(images)}. Name them with --clear."
        )
    wrapper = shared_folder(photos)
    depth_maps = [*sides["depth"], *sorted(path for path in files if suffix(path) == ".npy")]
    depths: Matches = {}
    for photo_group, depth_group in groups(photos, depth_maps, shared_folder([*photos, *depth_maps])):
        depths |= match(photo_group, depth_group, by_id=False)

    layout = Layout()
    densities = haze.density if isinstance(haze.density, list) else [haze.density]
    for index, photo in enumerate(photos):
        if len(depths[photo]) > 1:
            layout.problems[photo] = f"its depth map could be any of {some(depths[photo])}"
            continue
        for copy in range(haze.copies):
            density = densities[(index * haze.copies + copy) % len(densities)]
            name = posixpath.join("synthetic", f"{photo}.{copy}-{density}-{haze.pattern}.png")
            make = partial(_hazy_file, files, photo, next(iter(depths[photo]), None), haze, density, copy)
            files[name] = files[photo]._replace(load=make)
            layout.candidates.append(Candidate(name, photo, named_split(wrapper, photo)))
    with_depth = sum(map(bool, depths.values()))
    layout.notes.append(
        f"The haze is synthetic ({', '.join(densities)}; {haze.pattern}), {haze.copies} per photo over "
        f"{describe(photos)}. {with_depth} of the {len(photos)} photos have a depth map"
        + ("." if with_depth == len(photos) else "; without one, a scene recedes from bottom to top.")
    )
    matlab = (path for path in files if suffix(path) == ".mat")
    if unused := sorted({*images, *depth_maps, *matlab} - {*photos, *matched(depths)}):
        layout.notes.append(
            f"Left out what is not a clear photo or its depth map (an image or .npy): {describe(unused)}."
        )
    return layout


def _hazy_file(files: Files, photo: str, depth: str | None, haze: Haze, density: Density, copy: int) -> bytes:
    data = files[photo].read()
    # Seeded by content, so that the haze is the same wherever the photo lies.
    recipe = f"{haze.seed} {haze.pattern} {density} {copy}".encode()
    random = np.random.default_rng(int.from_bytes(hashlib.sha256(recipe + data).digest()))
    depth_map = _read_depth(depth, files[depth]) if depth else None
    return encode_png(add_haze(decode(data), density, haze.pattern, random, depth_map))


def _read_depth(path: str, file: File) -> Field:
    try:
        data = file.read()
        depth = (
            np.load(io.BytesIO(data), allow_pickle=False) if suffix(path) == ".npy" else decode_depth(data)
        )
        depth = np.asarray(depth, np.float32).squeeze()
    except (InputError, ValueError, EOFError) as error:
        raise InputError(f"its depth map {path} is unreadable: {error}") from None
    known = np.isfinite(depth)
    if depth.ndim != 2 or not known.any():
        raise InputError(f"its depth map {path} is not one channel of numbers")
    return np.where(known, depth, depth[known].max())  # No reading usually means sky.
