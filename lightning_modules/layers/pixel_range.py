"""The ranges in which networks take and return pixels, and the conversion from and to [0, 1]."""

import math
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator
from torch import Tensor, nn

UNIT = [0.0, 1.0]
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def _standard_form(written: Any) -> list[float] | dict[str, list[float]]:
    if written == "imagenet":
        return IMAGENET
    if _are_numbers(written, 2) and written[0] < written[1]:
        return [float(end) for end in written]
    if isinstance(written, dict) and written.keys() == {"mean", "std"}:
        mean, std = (written[key] for key in ("mean", "std"))
        mean, std = (each if isinstance(each, list) else [each] * 3 for each in (mean, std))
        if _are_numbers(mean, 3) and _are_numbers(std, 3) and min(std) > 0:
            return {"mean": [float(each) for each in mean], "std": [float(each) for each in std]}
    raise ValueError(
        f"{written!r:.80} is not a range. Give the values of black and white, as in [-1, 1]; or a mean and a "
        "positive deviation of [0, 1] pixels, as in {mean: [0.64, 0.6, 0.58], std: 0.15}; or `imagenet`."
    )


def _are_numbers(values: Any, count: int) -> bool:
    is_list = isinstance(values, list) and len(values) == count
    return is_list and all(type(each) in (int, float) and math.isfinite(each) for each in values)


PixelRange = Annotated[list[float] | dict[str, list[float]], BeforeValidator(_standard_form)]
"""The values of black and white, or each channel's `mean` and `std`."""


def range_text(pixels: PixelRange) -> str:
    """The range as a user writes it in YAML."""
    if isinstance(pixels, list):
        return f"[{', '.join(f'{value:g}' for value in pixels)}]"
    if pixels == IMAGENET:
        return "imagenet"
    return f"{{mean: {range_text(pixels['mean'])}, std: {range_text(pixels['std'])}}}"


def from_unit(pixels: PixelRange) -> nn.Module:
    """A layer that converts images from [0, 1] to this range."""
    return nn.Identity() if pixels == UNIT else _Rescale(*_scale_and_shift(pixels))


def to_unit(pixels: PixelRange) -> nn.Module:
    """A layer that converts images from this range to [0, 1]."""
    scale, shift = _scale_and_shift(pixels)
    return nn.Identity() if pixels == UNIT else _Rescale(1 / scale, -shift / scale)


def _scale_and_shift(pixels: PixelRange) -> tuple[Tensor, Tensor]:
    if isinstance(pixels, list):
        return torch.tensor(pixels[1] - pixels[0]), torch.tensor(pixels[0])
    mean, std = torch.tensor(pixels["mean"]), torch.tensor(pixels["std"])
    return 1 / std, -mean / std


class _Rescale(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        # They stay out of the state dict, which must keep matching the authors' files.
        self.register_buffer("scale", scale.view(-1, 1, 1), persistent=False)
        self.register_buffer("shift", shift.view(-1, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return image * self.scale + self.shift
