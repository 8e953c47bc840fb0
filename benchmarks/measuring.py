"""What the benchmarks share: timing a fresh process, and making a larger set of pairs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from data_shards.ingest.sharding import write_shards
from data_shards.storage.cache import ImageCache
from data_shards.storage.pairs import PairReader

HAZESWEEP = ("-m", "sweeps")
# Linux counts a parent's memory towards its child's peak, so a small process does the starting.
STARTER = """import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(used.ru_maxrss)
sys.exit(bool(status))"""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    """The peak of the largest process."""


def python(*arguments: object, variables: Mapping[str, str] = {}, repeats: int = 1) -> Cost:
    """The best of some fresh interpreters, imports included."""
    costs = []
    for _ in range(repeats):
        began = time.perf_counter()
        command = [sys.executable, "-SIc", STARTER, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{arguments} failed:\n{done.stderr}")
        costs.append(Cost(time.perf_counter() - began, int(done.stdout) / 1024))
    return min(costs)


def write_sweep(path: Path, sweep: Mapping[str, Any]) -> Path:
    path.write_text(json.dumps(sweep, default=str))
    return path


def enlarge(data: Path, folder: Path, count: int) -> Path:
    """A dataset of `count` distinct pairs of PNGs, by shifting and repeating those of `data`."""
    with tempfile.TemporaryDirectory() as shards:
        write_shards(data, Path(shards))
        originals = PairReader(shards, "all", cache=ImageCache(budget=0))
        for number in range(count):
            shift = np.random.default_rng(number).integers(10_000, size=2)
            for side, image in zip(("hazy", "gt"), originals[number % len(originals)], strict=True):
                path = folder / side / f"{number}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                shifted = np.roll(image[..., ::-1], shift, axis=(0, 1))
                cv2.imwrite(str(path), shifted, [cv2.IMWRITE_PNG_COMPRESSION, 3])
    return folder
