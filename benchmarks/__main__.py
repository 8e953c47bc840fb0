"""The benchmarks of docs/performance.md, one after another: `make bench`."""

import argparse
import subprocess
import sys
from pathlib import Path


def commands(data: Path) -> dict[str, list[list[object]]]:
    small, large = data / "NH-HAZE", data / "full-size"
    return {
        "crops": [["--stores", "--data", large, data / "SOTS/indoor"]],
        "scoring": [[]],
        "paper_metrics": [["--data", data]],
        "host_time": [["--data", small]],
        "training_step": [["--data", small]],
        "trial_overhead": [["--data", small]],
        "whole_sweep": [["--data", small, large]],
        "large_record": [[]],
        "sharding": [["--pairs", 4000]],
        "commands": [["--data", small]],
        "dehazing": [[large / "hazy", small, "--train"]],
        "throughput": [[]],
        "mixtures": [
            ["--data", data, *each]
            for each in (
                ["--network=aod_net"],
                ["--network=antn"],
                ["--network=dncnn_vi"],
                ["--network=aod_net", "--sources=6"],
            )
        ],
        "mixture_certainty": [[]],
        "mixture_overfitting": [["--data", data]],
        "hidden_truth": [["--data", data]],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("only", nargs="*", help=", ".join(commands(Path())))
    options = parser.parse_args()
    every = commands(options.data.resolve())
    for name in options.only or every:
        for arguments in every[name]:
            print(f"\n## {name}", flush=True)
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)], check=True)
