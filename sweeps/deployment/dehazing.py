"""Runs each input of `dehaze` through the dehazer, and writes the output files."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from data_shards.common.progress import Progress
from data_shards.errors import InputError
from data_shards.images.decoding import Image
from lightning_modules.deployment.inference import Restorer
from sweeps.deployment.inputs import Item
from sweeps.deployment.photos import Photo, check_writable, read_photo, write_photo

# The number of photos that are read, and of files that are written, while the network runs.
_IN_FLIGHT = 4


class HazeClass(BaseModel):
    name: str
    confidence: float


class Dehazed(BaseModel):
    input: Path
    output: Path
    extras: dict[str, Path]
    """The side-by-side picture and the maps."""
    height: int = 0
    width: int = 0
    frames: int = 0
    tile: int | None = None
    """The side of its tiles in pixels, or None if it was not tiled."""
    classes: list[HazeClass] = []
    """One for a photo, and one for each frame of a video."""


class Failure(BaseModel):
    input: Path
    reason: str


class Pipeline:
    def __init__(self, restorer: Restorer, side_by_side: bool, progress: Progress) -> None:
        self._restorer, self._side_by_side, self._progress = restorer, side_by_side, progress

    def extras(self, item: Item) -> dict[str, Path]:
        names = [*self._restorer.map_names, *["side_by_side"] * self._side_by_side]
        return {name: item.path_of(name) for name in names}

    def targets(self, item: Item) -> list[Path]:
        return [item.target, *self.extras(item).values()]

    def run(self, items: Sequence[Item]) -> Iterator[Dehazed | Failure]:
        photos = deque(item for item in items if not item.is_video)
        reading: deque[Future[Photo]] = deque()
        writing: deque[Future[None]] = deque()
        with ThreadPoolExecutor(_IN_FLIGHT) as pool:
            for done, item in enumerate(items):
                self._progress("Dehazing", done, len(items))
                while photos and len(reading) < _IN_FLIGHT:
                    reading.append(pool.submit(read_photo, photos.popleft().file))
                result = Dehazed(input=item.source, output=item.target, extras=self.extras(item))
                try:
                    if item.is_video:
                        self._video(item, result)
                    else:
                        pixels, profile = reading.popleft().result()
                        check_writable(pixels, item.target)
                        pictures = self._render(pixels, result)
                        for picture, path in zip(pictures, self.targets(item), strict=True):
                            writing.append(pool.submit(write_photo, Photo(picture, profile), path))
                    yield result
                except InputError as error:
                    yield Failure(input=item.source, reason=str(error).rstrip("."))
                while len(writing) > (_IN_FLIGHT if done + 1 < len(items) else 0):
                    writing.popleft().result()
        self._progress("Dehazing", len(items), len(items))

    def _video(self, item: Item, result: Dehazed) -> None:
        from sweeps.deployment.video import rewrite_video

        rewrite_video(item.source, self.targets(item), partial(self._render, result=result), self._progress)

    def _render(self, hazy: Image, result: Dehazed) -> list[Image]:
        """Return one picture for each target, and record the input's size and haze class in `result`."""
        restored = self._restorer(hazy)
        result.height, result.width = hazy.shape[:2]
        result.frames, result.tile = result.frames + 1, restored.tile
        if restored.haze_class is not None and restored.confidence is not None:
            result.classes.append(HazeClass(name=restored.haze_class, confidence=restored.confidence))
        pictures = [restored.image, *restored.maps.values()]
        return [*pictures, np.hstack([hazy, restored.image])] if self._side_by_side else pictures
