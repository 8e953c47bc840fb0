"""Whether the mixture search notices that a small source is overfitted.

python -m benchmarks.mixture_overfitting --data FOLDER

The objective is NH-HAZE alone: 40 scenes, and 15 more that are reserved for judging. Its images are shrunk
until a crop is nearly a whole image, and are not augmented, so that the network can memorise them on a CPU.
SOTS outdoor keeps many more pixels. The search runs with its defaults. Then its answer and four other
mixtures are trained in full on another seed, and are scored on the judging scenes.
"""

import argparse
from pathlib import Path

import cv2

import sweeps
from benchmarks.measuring import write_sweep
from sweeps.record.record import read_record

SMALL_SIZE = (32, 24)
TRIAL = {"model": "gunet", "crop": 24, "batch": 6, "lr": 2e-3, "steps": 1500, "augment": "none"}
RATIOS = ["0:1", "1:3", "1:1", "3:1"]
JUDGING_SEED = 500


def shrink(dataset: Path, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for path in dataset.glob("*.png"):
        small = cv2.resize(cv2.imread(str(path)), SMALL_SIZE, interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(folder / path.name), small)
    return folder


def judge(run: Path) -> None:
    """Print each full run's best and last validation PSNR, and its PSNR on the judging scenes."""
    record = read_record(run)
    print("SOTS:NH-HAZE  training L1  best validation  last validation  judged")
    for number, entry in record.configurations.items():
        trial = record.trials[number][JUDGING_SEED]
        curve = [update.means["nh_haze"]["psnr"] for update in record.curves[trial.jobs[-1]].values()]
        last, judged = (
            sweeps.evaluate(record.checkpoint(trial), run, split=split).sources["nh_haze"]["psnr"]
            for split in ("val", "test")
        )
        ratio, loss = entry.configuration.params["mixture"], record.outcomes[trial.jobs[-1]].loss
        print(f"{ratio:12} {loss:12.3f} {max(*curve, last):16.2f} {last:16.2f} {judged:7.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds SOTS and NH-HAZE")
    parser.add_argument("--out", type=Path, default=Path("runs/mixture-overfitting"))
    arguments = parser.parse_args()
    data, out = arguments.data.resolve(), arguments.out.resolve()
    shared = {
        "sources": {
            "sots": data / "SOTS/outdoor",
            "nh_haze": {"path": shrink(data / "NH-HAZE", out / "NH-HAZE"), "test": 15},
        },
        "objective": {"across": {"nh_haze": 1}},
        "resize": 128,
        "validate_every": TRIAL["steps"] // 10,
    }
    search = {"trial": TRIAL, "space": {"mixture": "simplex"}, "search": {"method": "mixture"}}
    sweeps.run(write_sweep(out / "search.yaml", shared | search), out / "search")
    answer = sweeps.recommend(out / "search")
    print(answer.sentence, *answer.notes, sep="\n")
    full_runs = {
        "trial": TRIAL | {"seed": JUDGING_SEED},
        "space": {"mixture": list(dict.fromkeys([*RATIOS, answer.ratio]))},
        "search": {"confirm": 0},
    }
    sweeps.run(write_sweep(out / "judge.yaml", shared | full_runs), out / "judge")
    judge(out / "judge")


if __name__ == "__main__":
    main()
