"""The base class of metrics."""

from typing import ClassVar

from torch import Tensor


class Metric:
    protocol: ClassVar[str]
    """Names the convention. It is stored beside every score, so change it whenever the scores would."""
    higher_is_better: ClassVar[bool] = True
    smallest_side: ClassVar[int] = 1
    runs_on_host: ClassVar[bool] = False
    """Whether it is slow CPU code. With a GPU it then runs on threads while the next images are dehazed."""

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        """Score one image: 3 x H x W float32 in [0, 1], on any device and in any memory layout."""
        raise NotImplementedError
