"""Runs a dehazer on one image, and returns the output with any maps and haze class."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from data_shards.common.progress import Progress, silent
from data_shards.errors import InputError
from data_shards.images.decoding import Image
from lightning_modules.dehazer import Dehazer
from lightning_modules.hardware.devices import best_device, is_out_of_memory
from lightning_modules.networks.chain import Chain
from lightning_modules.networks.identity import Untrained
from lightning_modules.networks.routed import CLASSES, Routed
from lightning_modules.scoring.sources import as_tensor, evaluating
from lightning_modules.tensors import to_image
from lightning_modules.tiling.memory import MemoryBudget
from lightning_modules.tiling.tiles import SMALLEST_TILE, in_tiles


@dataclass
class Restored:
    image: Image
    tile: int | None
    """The side of the tiles, or None if the image was processed whole."""
    maps: dict[str, Image] = field(default_factory=dict)
    haze_class: str | None = None
    confidence: float | None = None


class Restorer:
    """Dehazes images. `tile` is the largest tile side: 0 turns tiling off, and None chooses it by memory."""

    def __init__(
        self, dehazer: Dehazer, tile: int | None, maps: bool, classes: bool, progress: Progress = silent
    ) -> None:
        if tile and tile < SMALLEST_TILE:
            raise InputError(f"--tile {tile} is too small. Give {SMALLEST_TILE} or more, or 0 for no tiles.")
        self.device = best_device()
        self._dehazer, self._progress = dehazer.eval().to(self.device), progress
        network, probe = _network_and_input(dehazer, torch.zeros(1, 3, 32, 32, device=self.device))
        self._has_network = not isinstance(network, Untrained)
        self._tile = tile if self._has_network else 0
        with torch.no_grad():
            self.map_names = list(network.haze_maps(probe)) if maps else []
        if maps and not self.map_names:
            raise InputError("this model estimates no depth or transmission. Leave out --maps.")
        if classes and not isinstance(network, Routed):
            raise InputError("only a routed model classifies haze. Leave out --classes.")
        self._classes = classes

    def __call__(self, image: Image) -> Restored:
        tile = self._tile_side(*image.shape[:2])
        try:
            with evaluating(self._dehazer):
                return self._restored(as_tensor(image, self.device), tile)
        except Exception as error:
            if is_out_of_memory(error):
                remedy = "Give a smaller --tile" if self._has_network else "Shrink it"
                raise InputError(f"it does not fit in memory. {remedy}") from None
            raise

    @cached_property
    def _budget(self) -> MemoryBudget:
        return MemoryBudget(self._dehazer, self.device)

    def _tile_side(self, height: int, width: int) -> int | None:
        side = self._budget.tile_side(height * width) if self._tile is None else self._tile
        return side if side and max(height, width) > side else None

    def _restored(self, hazy: Tensor, tile: int | None) -> Restored:
        dehazer = self._dehazer if tile is None else in_tiles(self._dehazer, tile, self._progress)
        restored = Restored(_pixels(dehazer(hazy)), tile)
        if self.map_names or self._classes:
            network, hazy = _network_and_input(dehazer, hazy)
            if self.map_names:
                restored.maps = {name: _pixels(values) for name, values in network.haze_maps(hazy).items()}
            if self._classes and isinstance(network, Routed):
                confidence, likeliest = network.classifier(hazy)[0].softmax(0).max(0)
                restored.haze_class, restored.confidence = CLASSES[likeliest], round(confidence.item(), 4)
        return restored


def _network_and_input(dehazer: Dehazer, hazy: Tensor) -> tuple[Dehazer, Tensor]:
    return (dehazer.network, dehazer.enhance_input(hazy)) if isinstance(dehazer, Chain) else (dehazer, hazy)


def _pixels(output: Tensor) -> Image:
    if not output.sum().isfinite():
        raise InputError("the model's output for it is not finite. Check the weights")
    return to_image(output[0])
