"""Collects a stage's curve points. Values stay on the device until `read`, so logging never waits for it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_modules.distributed import ranks
from lightning_modules.jobs.schema import GRADIENT_NORM, LEARNING_RATE, LOSS, CurvePoint

Value = Tensor | float


class Entry(NamedTuple):
    name: str
    value: Value
    share: float | None = None
    """For a loss term, its micro-batch's share of the step's loss."""


class _Window:
    """What has been logged towards one point."""

    def __init__(self) -> None:
        self.unread_losses: list[Value] = []
        self.unread: list[Entry] = []
        self.losses: list[float] = []
        self.terms: defaultdict[str, float] = defaultdict(float)
        self.logged: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, losses: list[float], entries: list[Entry]) -> None:
        self.losses += losses
        for name, value, share in entries:
            if share is None:
                self.logged[name].append(float(value))
            else:
                self.terms[name] += float(value) * share

    def means(self, only_term: str | None) -> dict[str, float]:
        means = {}
        if self.losses:
            means[LOSS] = sum(self.losses) / len(self.losses)
            terms = {name: total / len(self.losses) for name, total in self.terms.items()}
            terms = {only_term: means[LOSS]} if only_term else terms
            means |= {f"{LOSS}/{name}": mean for name, mean in terms.items()}
        means |= {name: sum(values) / len(values) for name, values in self.logged.items()}
        return {name: mean for name, mean in means.items() if math.isfinite(mean)}


class Curves:
    """A point holds each name's mean over all that the ranks have logged since the previous point."""

    def __init__(self, only_term: str | None = None) -> None:
        """`only_term` names the term of a loss that has just one, which then needs no `add_term`."""
        self.is_sampled = False
        """Whether the current step ends with a point. Values that take work are logged only then."""
        self._only_term = only_term
        self._open = _Window()
        self._closed: dict[int, _Window] = {}

    def add_loss(self, loss: Tensor) -> None:
        """Log this rank's loss of one step."""
        self._open.unread_losses.append(loss.detach() if loss.requires_grad else loss)

    def add_term(self, name: str, value: Tensor, share: float = 1) -> None:
        """Log that `share` times `value` is a part of this rank's loss, under `loss/NAME`."""
        self._open.unread.append(Entry(name, value.detach(), share))

    def log(self, name: str, value: Value) -> None:
        """Log a number, or a tensor of one element that nothing changes in place afterwards."""
        self._open.unread.append(Entry(name, value.detach() if isinstance(value, Tensor) else value))

    def log_optimizer(
        self, optimizer: torch.optim.Optimizer, suffix: str = "", norm: Tensor | None = None
    ) -> None:
        """Log the first group's learning rate, and the gradients' `norm`, which is computed if not given."""
        groups = optimizer.param_groups
        if norm is None:
            gradients = [each.grad for group in groups for each in group["params"] if each.grad is not None]
            norm = nn.utils.get_total_norm(gradients)
        self.log(GRADIENT_NORM + suffix, norm)
        if (rate := groups[0].get("lr")) is not None:
            self.log(LEARNING_RATE + suffix, rate.clone() if isinstance(rate, Tensor) else rate)

    @contextmanager
    def withheld(self) -> Iterator[list[Entry]]:
        """Yield a list that receives the terms and values logged in the block, in place of the curves."""
        kept, self._open.unread = self._open.unread, []
        try:
            yield self._open.unread
        finally:
            self._open.unread = kept

    def log_copies(self, entries: Iterable[Entry]) -> None:
        """Log the present values of `withheld` entries, whose tensors will be overwritten."""
        for name, value, share in entries:
            self._open.unread.append(
                Entry(name, value.clone() if isinstance(value, Tensor) else value, share)
            )

    def end_point(self, step: int) -> None:
        self._closed[step], self._open = self._open, _Window()

    def read(self) -> tuple[float | None, list[CurvePoint]]:
        """Return the mean loss and the points since the last call, which waits once for the device.

        Every rank must call this at the same step.
        """
        windows, recent = [*self._closed.values(), self._open], []
        values = (value for w in windows for value in (*w.unread_losses, *(each.value for each in w.unread)))
        numbers = iter(_on_host(values))
        own = [
            (
                [next(numbers) for _ in window.unread_losses],
                [Entry(name, next(numbers), share) for name, _, share in window.unread],
            )
            for window in windows
        ]
        for of_rank in ranks.gathered(own):
            for window, (losses, entries) in zip(windows, of_rank, strict=True):
                window.add(losses, entries)
                recent += losses
        self._open.unread_losses, self._open.unread = [], []
        closed, self._closed = self._closed, {}
        points = [CurvePoint(step=step, values=each.means(self._only_term)) for step, each in closed.items()]
        return sum(recent) / len(recent) if recent else None, points


def _on_host(values: Iterable[Value]) -> list[float]:
    """The values as numbers. Those on a GPU are copied together."""
    values = list(values)
    on_device = [each for each in values if isinstance(each, Tensor) and not each.is_cpu]
    scalars = [each.reshape(()) if each.dim() else each for each in on_device]
    copied = iter(torch.stack(scalars).tolist() if scalars else ())
    return [float(next(copied) if isinstance(each, Tensor) and not each.is_cpu else each) for each in values]
