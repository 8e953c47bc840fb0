"""An image as a grid of equal regions."""

import torch
from torch import Tensor

from lightning_modules.layers.whole_image import EVERYTHING, Span, of_whole_image, spans


class Regions:
    """Moves maps between pixels and regions.

    Each direction is a matrix product per axis. Unlike adaptive pooling, that exports with dynamic sizes,
    and it shares a pixel fairly between the regions that cut it.
    In a tile, a `local` grid covers just that tile.
    """

    def __init__(self, rows: int, columns: int, like: Tensor, local: bool = False) -> None:
        down, across = (EVERYTHING, EVERYTHING) if local else spans()
        self._local = local
        self._row_means, self._row_blend = _axis(rows, like.shape[2], down, like)
        self._column_means, self._column_blend = _axis(columns, like.shape[3], across, like)

    def mean(self, pixels: Tensor) -> Tensor:
        means = self._row_means @ pixels @ self._column_means.T
        return means if self._local else of_whole_image(means)

    def spread(self, regions: Tensor) -> Tensor:
        """Bilinear between the regions' centres, so that no seam shows."""
        return self._row_blend.T @ regions @ self._column_blend


def _axis(count: int, length: int, span: Span, like: Tensor) -> tuple[Tensor, Tensor]:
    """Two count x length matrices: each pixel's share of each region, and each region's of each pixel."""
    region = torch.arange(count, device=like.device)[:, None]
    edges = torch.arange(length + 1, device=like.device) * count / length
    edges = span[0] * count + (span[1] - span[0]) * edges
    start, stop = edges[:-1], edges[1:]
    overlap = (torch.minimum(stop, region + 1) - torch.maximum(start, region)).clamp(min=0)
    centre = ((start + stop - 1) / 2).clamp(min=0).clamp(max=count - 1)
    return overlap.to(like.dtype), (1 - (centre - region).abs()).clamp(min=0).to(like.dtype)
