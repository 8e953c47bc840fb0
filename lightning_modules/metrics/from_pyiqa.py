"""pyiqa's metrics by name, if the user has installed it. Its licence is non-commercial, so it is optional."""

import functools
import importlib.util
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from data_shards.errors import InputError, first_line
from lightning_modules.hardware.devices import is_out_of_memory
from lightning_modules.layers.backbones import WEIGHT_SOURCE, WeightSource
from lightning_modules.metrics.base import Metric

PREFIX = "pyiqa_"
"""This asks for pyiqa's metric where a built-in one has the same name."""
_OF_WHOLE_DATASETS = ("fid", "inception_score")


def is_installed() -> bool:
    return importlib.util.find_spec("pyiqa") is not None


def pyiqa_metric(name: str) -> type[Metric] | None:
    """The metric that pyiqa calls `name`, or None if there is none. Nothing is downloaded yet."""
    if not is_installed():
        return None
    with _explaining("pyiqa could not be imported", "Repair or remove its installation."):
        from pyiqa.default_model_configs import DEFAULT_CONFIGS

    if (name := name.removeprefix(PREFIX)) not in DEFAULT_CONFIGS:
        return None
    config = DEFAULT_CONFIGS[name]
    if any(part in name for part in _OF_WHOLE_DATASETS) or config.get("metric_mode") not in ("FR", "NR"):
        raise InputError(f"pyiqa's {name} does not score one image at a time. Choose another metric.")
    return _adapted(name, config["metric_mode"] == "FR", not config.get("lower_better", False))


@functools.cache
def _adapted(name: str, compares: bool, rises: bool) -> type[Metric]:
    class FromPyiqa(Metric):
        protocol = f"{name} of pyiqa {version('pyiqa')}"
        higher_is_better = rises
        needs_reference = compares

        def __init__(self) -> None:
            self._model = _model(name, WEIGHT_SOURCE.get())

        def __call__(self, output: Tensor, clear: Tensor) -> float:
            return self._score(output, clear) if compares else self._score(output)

        def alone(self, output: Tensor) -> float:
            return self._score(output)

        def _score(self, *sides: Tensor) -> float:
            _, height, width = sides[0].shape
            failure, remedy = f"pyiqa's {name} failed on a {width}x{height} image", "Choose another metric."
            images = [side[None].clone(memory_format=torch.contiguous_format) for side in sides]
            with _explaining(failure, remedy):
                value = float(self._model.to(images[0].device)(*images))
            if not math.isfinite(value):
                raise InputError(f"{failure} (it returned {value}). {remedy}")
            return value

    return FromPyiqa


@functools.lru_cache(maxsize=8)
def _model(name: str, source: WeightSource) -> Any:
    remedy = "Without a network, use it once elsewhere and point TORCH_HOME at that cache."
    with _explaining(f"pyiqa's {name} could not be loaded", remedy):
        import pyiqa

        return pyiqa.create_metric(name, device=torch.device("cpu"))


@contextmanager
def _explaining(failure: str, remedy: str) -> Iterator[None]:
    """Also keep pyiqa's printing out of JSON results, and its random draws out of the training."""
    try:
        with redirect_stdout(sys.stderr), torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:  # pyiqa asserts, and its networks raise whatever torch does.
        if is_out_of_memory(error):
            raise
        raise InputError(f"{failure} ({first_line(error)}). {remedy}") from error
