"""Runs an augmentation plugin, which takes `(hazy, clear)` and returns `(hazy, clear)`."""

import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from data_shards.augment import OPERATIONS
from data_shards.augment.operation import OtherCrop, Photometric, Probability
from data_shards.common.plugins.adapter import Adapter, called_function, described, takes
from data_shards.common.plugins.code import Code, using
from data_shards.images.decoding import Image


@OPERATIONS.adapts_plugins
class PluginOperation(Adapter, Photometric):
    class Extras(Adapter.Extras):
        p: Probability = 0.5

    reserved = ("rng",)
    draws = 1

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.p, self._options = options["p"], options
        self._change = self.instance(options)
        self._takes_rng = takes(self._change, "rng")

    def apply(self, hazy: Image, clear: Image, uniforms: Sequence[float], other: OtherCrop) -> None:
        seed, function = int(uniforms[0] * 2**32), called_function(self._change)
        rng = {"rng": np.random.default_rng(seed)} if self._takes_rng else {}
        with _seeded(seed), self.target.blamed(f"on two images of shape {hazy.shape}", function):
            pair = self._change(hazy.copy(), clear.copy(), **rng)
        fits = isinstance(pair, tuple | list) and all(
            isinstance(image, np.ndarray) and (image.shape, image.dtype) == (hazy.shape, np.uint8)
            for image in pair
        )
        if not fits or len(pair) != 2:
            raise self.target.fault(
                f"returned {described(pair)}. Return (hazy, clear), each {described(hazy)}.", function
            )
        hazy[...], clear[...] = pair

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the plugin's source too, because a spawned DataLoader worker has not imported it."""
        return _rebuilt, (self.target.code, self.target.reference, self._options)


def _rebuilt(code: Code, reference: str, options: Mapping[str, Any]) -> object:
    with using(code):
        return OPERATIONS.build(reference, options)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, so that a plugin gives the same crop in any process."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        yield
