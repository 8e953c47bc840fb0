"""Region-specific haze reduction with an adaptive neural training net (RHR-ANTN).

The study's equations do not define a network. This is our interpretation, not its authors' code.
"""

import re
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field, PositiveInt
from torch import Tensor, nn

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.layers.convolutions import conv, pointwise_mlp, start_near
from lightning_modules.layers.haze_physics import dark_channel, recover
from lightning_modules.layers.padding import SizeRule, crop_like
from lightning_modules.layers.regions import Regions
from lightning_modules.networks import NETWORKS

SIZE = SizeRule(multiple=2, smallest=8)
SMALLEST_CELL = 8
# A pixel whose dark channel is lower by 0.05 counts a twelfth as much towards its region's airlight.
AIRLIGHT_SHARPNESS = 50


def _well_formed(grid: object) -> object:
    if not isinstance(grid, str) or not re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*|px)", grid):
        raise ValueError(
            f"{grid!r} is not a grid. Give rows x columns, as in 3x1, or a cell size, as in 32px."
        )
    return grid


class Bottleneck(nn.Module):
    """ResNet-50's block. Its `passes` share all weights, but each has its own batch norm statistics."""

    def __init__(self, width: int, passes: int = 1) -> None:
        super().__init__()
        inner = width // 2
        self.reduce = conv(width, inner, bias=False)
        self.filter = conv(inner, inner, 3, bias=False)
        self.expand = start_near(conv(inner, width), scale=0.1)
        self.scales = nn.Parameter(torch.ones(2, inner, 1, 1))
        self.shifts = nn.Parameter(torch.zeros(2, inner, 1, 1))
        self.norms = nn.ModuleList(nn.BatchNorm2d(inner, affine=False) for _ in range(2 * passes))

    def forward(self, x: Tensor, index: int = 0) -> Tensor:
        y = x
        for step, layer in enumerate((self.reduce, self.filter)):
            normed = self.norms[2 * index + step](layer(y))
            y = F.relu(torch.addcmul(self.shifts[step], normed, self.scales[step]))
        return F.relu(x + self.expand(y))


@NETWORKS.register("antn")
class ANTN(Dehazer):
    """RHR-ANTN: a dark-channel estimate per region of a grid, refined by comparing neighbouring regions."""

    def __init__(
        self,
        grid: Annotated[str, BeforeValidator(_well_formed)] = "3x3",
        width: Annotated[int, Field(ge=4)] = 32,
        repeats: PositiveInt = 3,
        strength: Annotated[float, Field(ge=0, le=1)] = 0.5,
    ) -> None:
        super().__init__()
        self.grid, self.repeats, self.strength = grid, repeats, strength
        self.cell = int(grid.removesuffix("px")) if grid.endswith("px") else None
        deep = 2 * width
        self.head = nn.Sequential(conv(7, width, 3), nn.ReLU())
        self.encoder = nn.Sequential(conv(width, deep, 2, stride=2), nn.ReLU(), Bottleneck(deep))
        self.compare = pointwise_mlp(5 * deep, deep, 2 * deep, nn.ReLU())
        self.refine = Bottleneck(deep, repeats)
        self.decoder = nn.Sequential(Bottleneck(deep), conv(deep, width))
        self.output = start_near(conv(width, 3, 3))

    def forward(self, hazy: Tensor) -> Tensor:
        haze, estimate = self.estimate(hazy)
        shallow = self.head(SIZE.pad(2 * torch.cat([hazy, haze, estimate], 1) - 1))
        x = self.encoder(shallow)
        regions = self._regions(hazy, like=x)
        for index in range(self.repeats):
            scale, shift = regions.spread(self.compare(_with_differences(regions.mean(x)))).chunk(2, 1)
            x = self.refine(torch.addcmul(x + shift, x, scale.tanh()), index)
        deep = F.interpolate(self.decoder(x), scale_factor=2.0, mode="bilinear")
        return estimate + crop_like(self.output(F.relu(shallow + deep)), hazy)

    def estimate(self, hazy: Tensor) -> tuple[Tensor, Tensor]:
        """The regions' haze map, and the image that the scattering model gives for it."""
        with torch.autocast(hazy.device.type, enabled=False):
            regions = self._regions(hazy, like=hazy)
            dark = dark_channel(hazy).clamp(0, 1)
            weight = torch.exp(AIRLIGHT_SHARPNESS * (dark - 0.5))
            light = regions.spread(regions.mean(weight * hazy) / regions.mean(weight))
            haze = regions.spread(regions.mean(dark))
            return haze, recover(hazy, 1 - self.strength * haze, light).clamp(0, 1)

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        return {"transmission": 1 - self.strength * self.estimate(hazy)[0]}

    def _regions(self, hazy: Tensor, like: Tensor) -> Regions:
        return Regions(*self._counts(hazy.shape[2], hazy.shape[3]), like, local=self.cell is not None)

    def _counts(self, height: int, width: int) -> tuple[int, int]:
        if self.cell:
            return (height + self.cell - 1) // self.cell, (width + self.cell - 1) // self.cell
        rows, columns = self.grid.split("x")
        return int(rows), int(columns)

    def check_training(self, shape: TrainingShape) -> None:
        SIZE.check(shape)
        rows, columns = self._counts(shape.height, shape.width)
        crop = f"{shape.height}x{shape.width} pixels"
        if (self.cell or min(shape.height // rows, shape.width // columns)) < SMALLEST_CELL:
            raise InputError(
                f"grid {self.grid} cuts {crop} into cells of under {SMALLEST_CELL} pixels. "
                f"Use {'larger cells' if self.cell else 'a coarser grid or a larger crop'}.",
                ("model", "grid"),
            )
        if self.cell and self.cell > min(shape.height, shape.width):
            raise InputError(
                f"a cell of {self.grid} does not fit in {crop}. Use smaller cells or a larger crop.",
                ("model", "grid"),
            )
        if shape.quarter_turns and not self.cell and rows != columns:
            raise InputError(
                f"a quarter turn makes grid {self.grid} act as {columns}x{rows}. "
                "Use an augmentation without quarter turns, or a square grid.",
                ("augment",),
            )


def _with_differences(regions: Tensor) -> Tensor:
    """Each region's features, and how its four neighbours differ: not at all, beyond the image's edge."""
    padded = F.pad(regions, (1, 1, 1, 1), mode="replicate")
    neighbours = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1], padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
    return torch.cat([regions, *(neighbour - regions for neighbour in neighbours)], 1)
