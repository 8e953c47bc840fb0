"""Replays a step's forward and backward passes as one CUDA graph.

A dehazer's step at a small batch is thousands of short kernels, and launching them one by one takes longer
than running them. The optimiser stays outside the graph, so any schedule, clipping or loss scaling works.
"""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from data_shards.common.plugins.references import is_reference, plugin_models
from lightning_modules.distributed import ranks
from lightning_modules.hardware.devices import is_out_of_memory
from lightning_modules.jobs.schema import Options, StageSettings, name_of
from lightning_modules.methods.curves import Curves, Entry
from lightning_modules.tensors import Pairs

EAGER_STEPS = 2
"""The steps before a capture. They choose cuDNN's algorithms, compile, and upload constants."""

Passes = Callable[[list[Pairs]], Tensor]
"""Sets the gradients anew from a step's micro-batches, and returns the loss."""

logger = logging.getLogger(__name__)


def can_capture(model: Options, stage: StageSettings, device: torch.device) -> bool:
    """A replay runs no Python. It would silently skip whatever a plugin does on the host at each step."""
    has_plugin = any(plugin_models(model)) or any(map(is_reference, [*stage.loss, name_of(stage.optimizer)]))
    return device.type == "cuda" and ranks.count() == 1 and not has_plugin


class _Capture(NamedTuple):
    """A graph, with the tensors that each replay reads and overwrites."""

    graph: torch.cuda.CUDAGraph
    batch: list[Pairs]
    loss: Tensor
    logged: list[Entry]


class StepGraph:
    """Stands in for `passes`. It turns itself off if the batch changes shape, or a capture does not fit."""

    def __init__(self, passes: Passes, parameters: Iterable[Tensor], curves: Curves) -> None:
        self._passes, self._parameters, self._curves = passes, list(parameters), curves
        self._layout: list[object] = []
        self._capture: _Capture | None = None
        self._eager_steps = 0
        self._is_off = False

    def __call__(self, batch: list[Pairs]) -> Tensor:
        layout: list[object] = [(pairs.hazy.shape, pairs.share) for pairs in batch]
        if self._layout not in ([], layout):
            self._turn_off("the crops differ in size")
        self._layout = layout
        if self._is_off:
            return self._passes(batch)
        if self._eager_steps < EAGER_STEPS:
            return self._warm_up(batch)
        try:
            self._capture = self._capture or self._captured(batch)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._turn_off("it does not fit in memory")
        return self._replay(self._capture, batch) if self._capture else self._passes(batch)

    def release(self) -> None:
        """Free the memory that the graph keeps between steps. Later steps capture it again."""
        self._capture, self._eager_steps = None, 0
        for parameter in self._parameters:
            parameter.grad = None

    def _turn_off(self, reason: str) -> None:
        if not self._is_off:
            logger.info("This job trains without a CUDA graph, because %s.", reason)
            self._is_off = True
            self.release()

    def _warm_up(self, batch: list[Pairs]) -> Tensor:
        """An ordinary step, on the stream of the capture, since libraries set up each stream on first use."""
        self._eager_steps += 1
        usual, side = torch.cuda.current_stream(), _side_stream(batch[0].hazy.device)
        side.wait_stream(usual)
        with torch.cuda.stream(side):
            loss = self._passes(batch)
        usual.wait_stream(side)
        return loss

    def _captured(self, batch: list[Pairs]) -> _Capture:
        """A capture records kernels and runs none, so it changes no weight, statistic or random state."""
        inputs = [Pairs(pairs.hazy.clone(), pairs.clear.clone(), pairs.share) for pairs in batch]
        graph, side = torch.cuda.CUDAGraph(), _side_stream(batch[0].hazy.device)
        # A DataLoader's thread may pin memory meanwhile, which the default mode forbids.
        capturing = torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local")
        with self._curves.withheld() as logged, capturing:
            loss = self._passes(inputs)
        return _Capture(graph, inputs, loss, logged)

    def _replay(self, capture: _Capture, batch: list[Pairs]) -> Tensor:
        for inputs, pairs in zip(capture.batch, batch, strict=True):
            inputs.hazy.copy_(pairs.hazy)
            inputs.clear.copy_(pairs.clear)
        capture.graph.replay()
        self._curves.log_copies(capture.logged)
        return capture.loss.clone()


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all of a worker's jobs, because cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)
