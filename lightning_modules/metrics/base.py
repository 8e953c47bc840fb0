"""The base classes of metrics."""

from typing import ClassVar

from torch import Tensor


class Metric:
    protocol: ClassVar[str]
    """Names the convention. It is stored beside every score, so change it whenever the scores would."""
    higher_is_better: ClassVar[bool] = True
    needs_reference: ClassVar[bool] = True
    """Whether it compares the output with a clear image. One that does not can score hazy photos."""
    smallest_side: ClassVar[int] = 1
    runs_on_host: ClassVar[bool] = False
    """Whether it is slow CPU code. With a GPU it then runs on threads while the next images are dehazed."""

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        """Score one image: 3 x H x W float32 in [0, 1], on any device and in any memory layout."""
        raise NotImplementedError

    def alone(self, output: Tensor) -> float:
        """Score one image that has no clear counterpart. Only call this if `needs_reference` is False."""
        raise NotImplementedError


class NoReferenceMetric(Metric):
    """A metric of the output alone. A subclass defines `alone`."""

    needs_reference = False

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        return self.alone(output)
