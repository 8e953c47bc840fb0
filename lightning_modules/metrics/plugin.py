"""Runs a metric plugin, which takes `(output, clear)` as batches of one image and returns a number.

A plugin with `needs_reference = False` takes only `output`.
"""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from data_shards.common.plugins.adapter import Adapter, called_function, described
from data_shards.common.plugins.target import Target
from lightning_modules.metrics import METRICS
from lightning_modules.metrics.base import Metric, NoReferenceMetric


@METRICS.adapts_plugins
class PluginMetric(Adapter, Metric):
    @classmethod
    def of(cls, target: Target) -> type[Adapter]:
        if cls.needs_reference and getattr(target.callable, "needs_reference", None) is False:
            return _NoReferencePlugin.of(target)
        metric: Any = super().of(target)
        metric.higher_is_better = getattr(target.callable, "higher_is_better", None) is not False
        # The protocol is stored beside every score, so its wording cannot change.
        metric.protocol = f"own code {target.code.fingerprint(target.reference)}"
        return metric  # type: ignore[no-any-return]

    @classmethod
    def require_direction(cls) -> None:
        if not isinstance(getattr(cls.target.callable, "higher_is_better", None), bool):
            raise cls.target.fault(
                "does not say whether higher is better, so it cannot be the objective. "
                f"Add `{cls.target.name}.higher_is_better = True`, or False."
            )

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._metric = self.instance(options)

    def __call__(self, output: Tensor, clear: Tensor) -> float:
        return self._score(output, clear)

    def _score(self, *sides: Tensor) -> float:
        function = called_function(self._metric)
        images = [image[None].clone(memory_format=torch.contiguous_format) for image in sides]
        with self.target.blamed(f"on images of shape {tuple(images[0].shape)}", function):
            if isinstance(self._metric, nn.Module):
                self._metric.to(images[0].device).eval()
            value = self._metric(*images)
        if isinstance(value, Tensor) and value.numel() == 1:
            value = value.item()
        if not isinstance(value, Real) or not math.isfinite(value):
            returned = value if isinstance(value, Real) else described(value)
            raise self.target.fault(f"returned {returned}. Return one finite number.", function)
        return float(value)


class _NoReferencePlugin(NoReferenceMetric, PluginMetric):
    inputs = 1

    def alone(self, output: Tensor) -> float:
        return self._score(output)
