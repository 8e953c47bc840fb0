"""Every other command and its Python function, on a small job and on one ten times its size.

python -m benchmarks.commands --data FOLDER_OF_PAIRS

The small job has 55 pairs, 4 trials, 100 steps for `train` and 1,000 rows for `recommend --table`.
A command's time includes its imports, and a function's does not.
"""

import argparse
import contextlib
import importlib
import shlex
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import sweeps
from benchmarks.measuring import HAZESWEEP, enlarge, python, write_sweep
from cluster.common.environment import environment


def work(scale: int) -> dict[str, Callable[[], object]]:
    """Command lines, and the calls that do the same."""
    steps = f"steps={100 * scale}"
    return {
        "models": sweeps.models,
        "init survey": lambda: sweeps.init("survey"),
        "shard ../pairs shards": lambda: sweeps.shard("../pairs", "shards"),
        "inspect shards": lambda: sweeps.inspect("shards", "pairs.png"),
        "check sweep.yaml": lambda: sweeps.check("sweep.yaml"),
        f"train sweep.yaml --set {steps}": lambda: sweeps.train("sweep.yaml", overrides=[steps]),
        "run sweep.yaml --out run": lambda: sweeps.run("sweep.yaml", "run"),
        "report run": lambda: sweeps.report("run"),
        "leaderboard run --format latex --metrics psnr_y --costs all": lambda: sweeps.paper_table(
            "run", metrics=["psnr_y"], costs=["all"]
        ),
        "figure run": lambda: sweeps.figure("run"),
        "sync run": lambda: sweeps.sync("run"),
        "pull run --out pulled": lambda: sweeps.pull("run", "pulled"),
        "evaluate run shards --split all": lambda: sweeps.evaluate("run", "shards", split="all"),
        "dehaze run ../pairs/hazy dehazed": lambda: sweeps.dehaze("run", "../pairs/hazy", "dehazed"),
        "export run exported": lambda: sweeps.export("run", "exported"),
        "recommend --table ../table.csv --weights w_* --scores psnr": lambda: sweeps.recommend_from_table(
            "../table.csv", "w_*", "psnr"
        ),
        "cache": sweeps.cache,
    }


@contextlib.contextmanager
def fresh_folder(folder: Path, scale: int):
    folder.mkdir()
    sweep = {
        "sources": {"only": {"path": "shards"}},
        "trial": {"model": "aod_net", "crop": 32, "steps": 10},
        "space": {"lr": {"low": 1e-5, "high": 1e-3, "log": True}},
        "search": {"trials": 4 * scale, "confirm": 0, "early_stopping": False},
        "resize": 96,
    }
    write_sweep(folder / "sweep.yaml", sweep)
    variables = {"XDG_CACHE_HOME": str(folder / "cache"), "WANDB_MODE": "offline"}
    with contextlib.chdir(folder), environment(variables):
        yield


def measure(data: Path, folder: Path, scale: int) -> dict[str, list[str]]:
    enlarge(data, folder / "pairs", 55 * scale)
    shares = np.random.default_rng(0).dirichlet(np.ones(3), 1000 * scale)
    rows = np.column_stack([shares, np.log(shares + 0.1).sum(1) + np.sin(np.arange(len(shares))) / 50])
    np.savetxt(folder / "table.csv", rows, "%.4f", ",", header="w_a,w_b,w_c,psnr", comments="")
    cells = {}
    with fresh_folder(folder / "commands", scale):
        for line in work(scale):
            cost = python(*HAZESWEEP, *shlex.split(line))
            cells[line.split()[0]] = [f"{cost.seconds:.1f} s, {cost.mebibytes:,.0f} MiB"]
    with fresh_folder(folder / "functions", scale):
        for line, call in work(scale).items():
            began = time.perf_counter()
            call()
            cells[line.split()[0]].append(f"{time.perf_counter() - began:.1f} s")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data.resolve()
    importlib.import_module("sweeps.scheduling.driver")  # So that no function pays for torch.

    with tempfile.TemporaryDirectory() as scratch:
        small, large = (measure(data, Path(scratch, str(scale)), scale) for scale in (1, 10))
    print("| | Command | Function | Command, 10x | Function, 10x |\n" + "| --- " * 5 + "|")
    for name in small:
        print(f"| `{name}` | {' | '.join(small[name] + large[name])} |")


if __name__ == "__main__":
    main()
