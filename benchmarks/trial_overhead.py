"""The cost of one more near-empty trial, beside stock Ray Tune and Ray Train.

python -m benchmarks.trial_overhead --data FOLDER_OF_PAIRS

Each side runs a short and a long sweep of five-step AOD-Net trials on two cores. The difference in time, over
the difference in trials, leaves out what is paid once. Tune's side is spared all data loading, validation and
checkpoints, and ours is not.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sweeps
from benchmarks.measuring import write_sweep
from benchmarks.usual_recipe import empty_trial, empty_trial_on_two_ranks, tune_seconds

TRIAL = {"crop": 32, "batch": 2, "steps": 5}


def our_seconds(data: Path, ranks: int, trials: int) -> float:
    sweep = {
        "sources": {"only": {"path": data, "val": 2}},
        "trial": {"model": "aod_net", **TRIAL},
        "space": {"lr": {"low": 1e-5, "high": 1e-3, "log": True}},
        "search": {"method": "tpe", "trials": trials, "confirm": 0, "early_stopping": False},
        "resize": 64,
        "resources": {"gpus_per_trial": 0, "workers_per_trial": ranks, "cpus_per_trial": ranks},
    }
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        board = sweeps.run(write_sweep(Path(folder, "sweep.yaml"), sweep), Path(folder, "run"))
        assert [row.status for row in board.rows] == ["finished"] * trials
        return time.perf_counter() - began


def compare(sides: dict[str, tuple[Callable[[int], float], int, int]]) -> None:
    ours = None
    for name, (seconds, few, many) in sides.items():
        cost = (seconds(many) - seconds(few)) / (many - few)
        ours = ours or cost
        print(f"{name:28} {cost:6.3f} s a trial  {cost / ours:5.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    ours = partial(our_seconds, parser.parse_args().data.resolve())
    ours(1, 2)  # Shards the data, and pays for the imports.
    stock = partial(tune_seconds, empty_trial, TRIAL)
    compare(
        {
            "hazesweep": (partial(ours, 1), 4, 204),
            "Tune with reuse_actors": (partial(stock, reuse_actors=True), 4, 204),
            "Stock Tune": (partial(stock, reuse_actors=False), 2, 12),
        }
    )
    stock = partial(tune_seconds, empty_trial_on_two_ranks, TRIAL, reuse_actors=True, ranks=2)
    compare({"hazesweep, two ranks": (partial(ours, 2), 2, 42), "Tune with Ray Train": (stock, 1, 4)})


if __name__ == "__main__":
    main()
