"""Finds the result, and the images to supervise, among the outputs that a network returns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from torch import Tensor

OutputKey = int | str
"""An index or a key. In nested outputs, it is a path such as `stages/2`."""


class OutputError(Exception):
    """The message continues a sentence that says what the network returned."""


@dataclass(frozen=True)
class OutputChoice:
    result_key: OutputKey | None
    """None means the only image of the input's shape."""
    supervised_keys: Sequence[OutputKey] | None
    """None means every image that is smaller than the input."""

    def result(self, outputs: object, like: Tensor, training: bool) -> Tensor:
        """Return the image to score. `like` is the network's input."""
        full = {key: each for key, each in _images(outputs, like) if each.shape == like.shape}
        if not full:
            raise OutputError(
                "Return a floating-point tensor of the input's shape, alone or in a list, tuple or mapping."
            )
        keys = " or ".join(full)
        if self.result_key is None or isinstance(outputs, Tensor):
            if len(full) > 1:
                raise OutputError(
                    f"Several of these could be the result. Add `output_key` to the model, with {keys}."
                )
            return next(iter(full.values()))
        chosen = _at(outputs, self.result_key)
        # Many networks return fewer outputs in evaluation than in training.
        if chosen is None and len(full) == 1 and not training:
            return next(iter(full.values()))
        if not (isinstance(chosen, Tensor) and any(chosen is each for each in full.values())):
            raise OutputError(
                f"`output_key: {self.result_key}` names no image of the input's shape. Make it {keys}."
            )
        return chosen

    def supervised(self, outputs: object, like: Tensor, result: Tensor) -> list[Tensor]:
        """Return the images besides the `result` that the loss compares with the ground truth."""
        others = {key: each for key, each in _images(outputs, like) if each is not result}
        if self.supervised_keys is None:
            return _one_per_scale({key: each for key, each in others.items() if each.shape != like.shape})
        images = []
        for key in self.supervised_keys:
            chosen = _at(outputs, key)
            if not (isinstance(chosen, Tensor) and any(chosen is each for each in others.values())):
                remedy = f"Choose from: {', '.join(others)}." if others else "Remove it."
                raise OutputError(f"In `also_supervise`, {key} names no image besides the result. {remedy}")
            images.append(chosen)
        return images


def _one_per_scale(smaller: Mapping[str, Tensor]) -> list[Tensor]:
    images = list(smaller.values())
    if any(image.shape == other.shape for index, image in enumerate(images) for other in images[:index]):
        raise OutputError(
            "Some smaller outputs have the same size, so they may not all be images. List those that are, as "
            f"in `also_supervise: [{', '.join(smaller)}]`, or give [] for none."
        )
    return images


def _images(outputs: object, like: Tensor, key: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield each output that could be an RGB image of the input, with its key."""
    if isinstance(outputs, Tensor) and _is_image(outputs, like):
        yield key, outputs
    for name, item in _items(outputs).items():
        yield from _images(item, like, f"{key}/{name}" if key else name)


def _is_image(output: Tensor, like: Tensor) -> bool:
    if not (output.is_floating_point() and output.ndim == 4 and output.shape[:2] == like.shape[:2]):
        return False
    height, width = output.shape[2:]
    # One colour per image is the atmospheric light, not a small image.
    is_smaller = height <= like.shape[2] and width <= like.shape[3] and height * width > 1
    return output.shape == like.shape or is_smaller


def _items(outputs: object) -> dict[str, object]:
    if isinstance(outputs, Mapping):
        return {str(key): item for key, item in outputs.items()}
    if isinstance(outputs, list | tuple):
        return {str(index): item for index, item in enumerate(outputs)}
    return {}


def _at(outputs: object, key: OutputKey) -> object:
    """Return the output that `key` names, or None if there is none."""
    if str(key) in (items := _items(outputs)):
        return items[str(key)]
    first, slash, rest = str(key).partition("/")
    if slash:
        return _at(_at(outputs, first), rest)
    if isinstance(outputs, list | tuple):
        with suppress(ValueError, IndexError):
            fields = getattr(outputs, "_fields", ())
            return outputs[fields.index(key) if key in fields else int(key)]
    return None
