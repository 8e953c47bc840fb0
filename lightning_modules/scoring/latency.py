"""Times a dehazer's forward pass on one image."""

import platform
import re
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import torch

from lightning_modules.dehazer import Dehazer
from lightning_modules.hardware.devices import CPU, synchronize
from lightning_modules.scoring.sources import evaluating

WARM_UP_SECONDS, TIMED_SECONDS, FEWEST_PASSES = 0.2, 0.5, 3


def median_latency(dehazer: Dehazer, device: torch.device, height: int = 256, width: int = 256) -> float:
    """The median seconds of one pass in float32, with the image already on `device`. This moves the model."""
    image = torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0)).to(device)
    with evaluating(dehazer.to(device)):
        _time_passes(dehazer, image, WARM_UP_SECONDS, 1)
        return median(_time_passes(dehazer, image, TIMED_SECONDS, FEWEST_PASSES))


def describe_device(device: torch.device) -> str:
    """Names what a latency was measured on. Latencies under different names are not comparable."""
    if device != CPU:
        return str(torch.get_device_module(device).get_device_name(device))
    threads = torch.get_num_threads()
    return f"{_processor()} with {threads} thread{'s' * (threads > 1)}"


def _processor() -> str:
    # On Linux, `platform` gives only the architecture.
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()


def _time_passes(dehazer: Dehazer, image: torch.Tensor, seconds: float, fewest: int) -> list[float]:
    passes: list[float] = []
    while len(passes) < fewest or sum(passes) < seconds:
        began = time.perf_counter()
        dehazer(image)
        synchronize(image.device)
        passes.append(time.perf_counter() - began)
    return passes
