"""Chooses tile sizes for the sources whose whole images do not fit in memory."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch

from lightning_modules.dehazer import Dehazer
from lightning_modules.distributed import ranks
from lightning_modules.hardware.devices import CPU, is_out_of_memory, release_memory
from lightning_modules.jobs.schema import Tiles
from lightning_modules.tiling.memory import fits_in_host_memory
from lightning_modules.tiling.tiles import in_tiles

# The sizes are far apart, so that jobs with nearly the same free memory choose the same one.
TILE_SIDES = (2048, 1024, 512, 256, 128)


class TooLargeError(Exception):
    """An image ran out of memory. The one argument is its source."""


class TileChoice:
    """Starts from `tiles`, and makes a source's tiles smaller whenever its images do not fit.

    `sizes` holds the height and width of each source's largest image. All ranks make the same choice.
    """

    def __init__(
        self,
        dehazer: Dehazer,
        sizes: Mapping[str, tuple[int, int]],
        device: torch.device,
        tiles: Mapping[str, int],
    ) -> None:
        self.device = device
        self.tiles: Tiles = {source: side for source, side in tiles.items() if source in sizes}
        self._dehazer, self._sizes = dehazer, sizes
        for source in sizes if device == CPU else ():
            while not all(ranks.gathered(fits_in_host_memory(dehazer, self._pixels_at_once(source)))):
                self._shrink(source)

    @contextmanager
    def dehazer_for(self, source: str) -> Iterator[Dehazer]:
        """The dehazer, tiled as this source needs. Running out of memory inside raises `TooLargeError`."""
        try:
            yield in_tiles(self._dehazer, self.tiles[source]) if source in self.tiles else self._dehazer
        except Exception as error:
            if is_out_of_memory(error):
                raise TooLargeError(source) from None
            raise

    def retrying[Result](self, score: Callable[[], Result]) -> Result:
        """Call `score` again, with smaller tiles, until it raises no `TooLargeError`."""
        while True:
            try:
                return score()
            except TooLargeError as error:
                source = error.args[0]
            # Outside the handler, whose traceback holds the failed pass's tensors.
            release_memory(self.device)
            self._shrink(source)

    def _pixels_at_once(self, source: str) -> int:
        return math.prod(min(side, self.tiles.get(source, side)) for side in self._sizes[source])

    def _shrink(self, source: str) -> None:
        height, width = self._sizes[source]
        smaller = [side for side in TILE_SIDES if side < self.tiles.get(source, max(height, width))]
        if not smaller:
            raise MemoryError(
                f"The {width}x{height} images of {source} do not fit in memory, even in tiles. "
                "Set `resize`, or give the trial more memory."
            )
        self.tiles[source] = smaller[0]
