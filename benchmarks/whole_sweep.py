"""A whole sweep from a cold cache, imports and Ray's start included, beside the usual recipe.

python -m benchmarks.whole_sweep --data FOLDER_OF_PAIRS [FOLDER ...]

Each folder's pairs are shifted and repeated into two sources of 55 PNG pairs, and both sides get the same
shards. A trial is AOD-Net for 200 steps of eight 64-pixel crops, then PSNR and SSIM on ten whole images.
"""

import argparse
import tempfile
from pathlib import Path

import sweeps
from benchmarks.measuring import HAZESWEEP, enlarge, python, write_sweep
from data_shards.ingest.options import ShardOptions
from data_shards.storage.manifest import read_manifest

TRIAL = {"crop": 64, "batch": 8, "steps": 200}
RECIPES = {"reuse_actors": ["--reuse-actors"], "stock": []}


def two_sources(data: Path, folder: Path) -> list[Path]:
    enlarge(data, folder / "0", 110)
    for path in [path for path in folder.glob("0/*/*.png") if int(path.stem) % 2]:
        (folder / "1" / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(folder / "1" / path.parent.name / path.name)
    for source in "01":
        sweeps.shard(folder / source, folder / f"shards-{source}", ShardOptions(val=5, test=5))
    return sorted(folder.glob("shards-*"))


def compare(data: Path, folder: Path, trials: int, recipes: list[str]) -> None:
    shards = two_sources(data, folder)
    sweep = {
        "sources": dict(zip("ab", shards, strict=True)),
        "trial": {"model": "aod_net", "augment": {"hflip": 0.5}, **TRIAL},
        "space": {"lr": {"low": 1e-5, "high": 1e-3, "log": True}, "mixture": "simplex"},
        "search": {"method": "tpe", "trials": trials, "confirm": 0, "early_stopping": False},
        "resources": {"gpus_per_trial": 0, "cpus_per_trial": 1, "concurrent_trials": 2},
    }
    file, cold = write_sweep(folder / "sweep.yaml", sweep), {"XDG_CACHE_HOME": str(folder / "cache")}
    ours = python(*HAZESWEEP, "run", file, "--out", folder / "run", variables=cold).seconds
    image = read_manifest(str(shards[0])).pairs[0].hazy
    print(f"{image.width}x{image.height}, {trials} trials\n  {'hazesweep':28}{ours:7.1f} s", flush=True)
    options = [f"--{name}={value}" for name, value in {**TRIAL, "trials": trials}.items()]
    for name in recipes:
        theirs = python("-m", "benchmarks.usual_recipe", *shards, *options, *RECIPES[name]).seconds
        print(f"  {'usual recipe, ' + name:28}{theirs:7.1f} s {theirs / ours:5.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--recipes", choices=RECIPES, nargs="*", default=list(RECIPES))
    arguments = parser.parse_args()
    for data in arguments.data:
        with tempfile.TemporaryDirectory() as folder:
            compare(data, Path(folder), arguments.trials, arguments.recipes)


if __name__ == "__main__":
    main()
