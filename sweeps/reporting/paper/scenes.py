"""Finds the images of a paper's figure, and the parts of them to enlarge."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np

from data_shards.errors import InputError
from data_shards.images.decoding import Image
from data_shards.storage.pairs import PairReader

MAX_BOXES, MAX_LISTED = 4, 10
_BOX = r"@(\d{1,9}),(\d{1,9}),(\d{1,9}),(\d{1,9})"


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def scaled(self, factor: float) -> "Box":
        x, y, width, height = (round(each * factor) for each in self)
        return Box(x, y, max(1, width), max(1, height))

    def inside(self, height: int, width: int) -> "Box":
        """Move it back into an image of this size, since rounding may have taken it over the edge."""
        across, down = min(self.width, width), min(self.height, height)
        return Box(min(self.x, width - across), min(self.y, height - down), across, down)

    def cut(self, image: Image) -> Image:
        return image[self.y : self.y + self.height, self.x : self.x + self.width]


@dataclass
class Scene:
    source: str
    index: int
    """Its place in the source's reader."""
    path: str
    hazy: Image
    clear: Image | None
    scale: float
    """The size at which the run scores the image, over the size of its file."""
    file_boxes: list[Box]
    """The parts to enlarge, in pixels of the file."""

    @property
    def name(self) -> str:
        return f"{self.source}/{self.path}"

    @property
    def written(self) -> str:
        """What to pass to get this image and these crops again."""
        return self.name + "".join(f"@{','.join(map(str, box))}" for box in self.file_boxes)

    @property
    def boxes(self) -> list[Box]:
        """The parts to enlarge, in pixels of `hazy`."""
        return [box.scaled(self.scale).inside(*self.hazy.shape[:2]) for box in self.file_boxes]


def find_scenes(
    readers: Mapping[str, PairReader], asked: Sequence[str], split: str, zoom: bool
) -> list[Scene]:
    """The images that `asked` names as `[SOURCE/]FILE[@X,Y,W,H...]`, or else the first of each source."""
    places = {
        f"{source}/{pair.hazy.path}": (source, index)
        for source, reader in readers.items()
        for index, pair in enumerate(reader.pairs)
    }
    if not places:
        raise InputError(f"these runs have no images in the {split} split. Choose the other with --split.")
    chosen = [(_full_name(name, places, split), boxes) for name, boxes in map(_parsed, asked)]
    chosen = chosen or [(name, []) for name, (_, index) in places.items() if index == 0]
    return [_scene(readers, *places[name], boxes, zoom) for name, boxes in chosen]


def _parsed(asked: str) -> tuple[str, list[Box]]:
    name = re.sub(rf"({_BOX})+$", "", asked)
    boxes = [Box(*map(int, numbers)) for numbers in re.findall(_BOX, asked[len(name) :])]
    if re.search(r"@[-\d,. ]*$", name) or len(boxes) > MAX_BOXES:
        raise InputError(
            f"--image {asked}: write up to {MAX_BOXES} crops as @X,Y,WIDTH,HEIGHT in whole pixels, "
            "as in 51_hazy.png@400,300,200,100."
        )
    return name, boxes


def _full_name(name: str, places: Mapping[str, tuple[str, int]], split: str) -> str:
    def spellings(full: str, source: str) -> set[str]:
        path = PurePosixPath(full.removeprefix(f"{source}/"))
        return {prefix + each for prefix in ("", f"{source}/") for each in (str(path), path.name, path.stem)}

    found = [full for full, (source, _) in places.items() if name in spellings(full, source)]
    if name in places or len(found) == 1:
        return name if name in places else found[0]
    if found:
        raise InputError(f"--image {name} could be {' or '.join(found[:MAX_LISTED])}. Write it in full.")
    closest = difflib.get_close_matches(name, places, MAX_LISTED, cutoff=0)
    raise InputError(
        f"{name} is not a hazy image of the {split} split, and a figure shows no image that trained. "
        f"The closest names there are {', '.join(closest)}."
    )


def _scene(readers: Mapping[str, PairReader], source: str, index: int, boxes: list[Box], zoom: bool) -> Scene:
    stored, (hazy, clear) = readers[source].pairs[index].hazy, readers[source].images(index)
    for box in boxes:
        if not (0 < box.width <= stored.width - box.x and 0 < box.height <= stored.height - box.y):
            raise InputError(
                f"the crop @{','.join(map(str, box))} is not inside {source}/{stored.path}, which is "
                f"{stored.width}x{stored.height}. Write it as @X,Y,WIDTH,HEIGHT from the top left corner."
            )
    scale = max(hazy.shape[:2]) / max(stored.height, stored.width)
    if zoom and not boxes:
        box = most_detailed(hazy if clear is None else clear).scaled(1 / scale)
        boxes = [box.inside(stored.height, stored.width)]
    return Scene(source, index, stored.path, hazy, clear, scale, boxes if zoom else [])


def most_detailed(image: Image) -> Box:
    """The window with the strongest edges. No model's output takes part, so the choice favours none."""
    width = max(1, image.shape[1] // 4)
    height = max(1, min(image.shape[0], width // 2))
    edges = np.abs(cv2.Laplacian(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.CV_32F))
    sums = cv2.integral(edges, sdepth=cv2.CV_64F)
    inside = sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]
    y, x = divmod(int(inside.argmax()), inside.shape[1])
    return Box(x, y, width, height)
