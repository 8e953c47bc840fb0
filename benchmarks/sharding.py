"""Sharding, checks included, against decoding each image once on the same cores.

    python -m benchmarks.sharding --pairs 4000

The images are generated: 400x400 PNGs laid out like Haze4K, with every clear image distinct.
They and the shards take about 1.2 GB of temporary space for each 1,000 pairs.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from data_shards.common.workers import in_parallel, thread_count
from data_shards.ingest.sharding import write_shards
from data_shards.ingest.synthetic import add_haze


def write_pair(root: Path, pairs: int, side: int, number: int) -> None:
    random = np.random.default_rng(number)
    # Detail at every scale, so that the files compress and decode about as photos do.
    layers = (
        cv2.resize(random.normal(0, strength, (cells, cells, 3)).astype(np.float32), (side, side))
        for cells, strength in ((5, 45), (25, 25), (100, 14), (200, 8))
    )
    clear = np.clip(110 + sum(layers), 0, 255).astype(np.uint8)
    hazy = add_haze(clear, "medium", "homogeneous", random)
    folder = root / ("train" if number < 0.75 * pairs else "test")
    for name, image in ((f"gt/{number}.png", clear), (f"haze/{number}_0.74_1.6.png", hazy)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(image).save(folder / name, compress_level=1)


def decode_all(root: Path) -> None:
    with in_parallel(lambda path: cv2.imread(str(path)) is None, list(root.rglob("*.png"))) as failures:
        assert not any(failures)


def timed(work: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=4000)
    parser.add_argument("--side", type=int, default=400)
    options = parser.parse_args()
    pairs = options.pairs
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "dataset")
        with in_parallel(partial(write_pair, root, pairs, options.side), range(pairs)) as written:
            list(written)
        decoding = timed(lambda: decode_all(root))
        sharding = timed(lambda: write_shards(root, Path(scratch, "shards")))
    print(f"{pairs} pairs on {thread_count()} threads")
    for name, (wall, cpu) in (("decode once with OpenCV", decoding), ("shard, with its imports", sharding)):
        print(f"{name}: {wall:.1f} s, {cpu:.1f} CPU s")
    print(f"ratio: {sharding[0] / decoding[0]:.2f} by the clock, {sharding[1] / decoding[1]:.2f} by CPU")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
