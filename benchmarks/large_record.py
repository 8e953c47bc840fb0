"""`leaderboard` and `report` on a simulated record of 10,000 trials.

python -m benchmarks.large_record [TRIALS]
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import HAZESWEEP, python
from lightning_modules.jobs.schema import ImageScores, Outcome, StageSettings, Update, mean_scores
from sweeps.common.paths import HEADER_NAME, LOG_NAME
from sweeps.config.configuration import Configuration, Settings
from sweeps.config.model import Objective
from sweeps.config.simplex import Floats
from sweeps.record import entries

SOURCES = ("sots", "nh_haze", "dense_haze")
IMAGES = 20
STEPS = 2000


def write_record(folder: Path, trials: int, only_mixture: bool = False) -> None:
    """A random search over the mixture and perhaps the rate and a loss weight, validated once on the way."""
    random = np.random.default_rng(0)
    difficulty = random.normal(0, 2, (len(SOURCES), IMAGES))
    names = {source: [f"{source}{index}" for index in range(IMAGES)] for source in SOURCES}
    splits = {"train": 100, "val": IMAGES, "test": 0}
    metric = entries.MetricRecord(convention="simulated", higher_is_better=True)
    header = entries.Header(
        id="simulated",
        name="simulated",
        sweep={},
        objective=Objective(),
        sources={
            source: entries.SourceRecord(
                location="", checksum=source, role="train", splits=splits, masked=0, images=each, scenes=each
            )
            for source, each in names.items()
        },
        protocol=entries.Protocol(metrics={"psnr": metric, "ssim": metric}, resize=None),
        hazy=_scores(12 + difficulty),
    )
    folder.mkdir()
    (folder / HEADER_NAME).write_text(header.model_dump_json())
    with (folder / LOG_NAME).open("w") as log:
        for number in range(1, trials + 1):
            others = (1e-4, 0.0) if only_mixture else (10 ** random.uniform(-5, -3), random.uniform(0, 0.5))
            trial = _trial(number, *others, difficulty, random)
            log.writelines(entry.model_dump_json() + "\n" for entry in trial)
        log.write(entries.Completed(time=0).model_dump_json() + "\n")


def _trial(
    number: int, lr: float, ssim: float, difficulty: Floats, random: np.random.Generator
) -> Iterator[entries.Entry]:
    shares = random.dirichlet(np.ones(3))
    stage = StageSettings(
        part="network",
        steps=STEPS,
        lr=lr,
        mixture={0: dict(zip(SOURCES, shares.tolist(), strict=True))},
        augment={source: {"hflip": {}} for source in SOURCES},
        loss={"l1": {"weight": 1}, "ssim": {"weight": ssim}},
    )
    params = {"mixture": ":".join(f"{share:.3f}" for share in shares), "lr": lr, "loss.ssim": ssim}
    settings = Settings(model={"name": "aod_net"}, stages=[stage])
    configuration = Configuration(point=params, params=params, settings=settings)
    queued = entries.Trial.of(number, 0, "search", configuration)
    level = 22 + 2 * np.log(shares + 0.1) - (np.log10(lr) + 3.6) ** 2 + random.normal(0, 0.2)
    psnr = level[:, None] + difficulty + random.normal(0, 0.5, difficulty.shape)
    delivered = {source: round(share * stage.batch * STEPS) for source, share in stage.mixture[0].items()}
    [job], halfway = queued.jobs, Update(step=STEPS // 2, means=mean_scores([_scores(psnr - 1)]))
    outcome = Outcome(status="finished", step=STEPS, seconds=600, delivered=delivered, scores=_scores(psnr))
    yield entries.ConfigurationEntry(
        number=number, key=job, label=f"t{number:03}", configuration=configuration
    )
    yield queued
    yield entries.Started(job=job, time=0)
    yield entries.Validated(job=job, update=halfway)
    yield entries.Ended(job=job, time=600, outcome=outcome)


def _scores(psnr: Floats) -> ImageScores:
    return {
        source: {"psnr": each.round(6).tolist(), "ssim": (each / 30).round(6).tolist()}
        for source, each in zip(SOURCES, psnr, strict=True)
    }


def measure(title: str, *arguments: str | Path) -> None:
    print("{:<40}{:6.2f} s {:6.0f} MiB".format(title, *python(*arguments, repeats=3)), flush=True)


def main(trials: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        large, command = Path(scratch, "large"), HAZESWEEP
        write_record(large, trials)
        measure(f"status, {trials:,} trials", *command, "status", large)
        for format in ("table", "json", "csv", "latex"):
            measure(
                f"leaderboard, {trials:,} trials, {format}",
                *command,
                "leaderboard",
                large,
                "--format",
                format,
            )
        measure(f"report, {trials:,} trials", *command, "report", large)
        # Here every row is a rival of the recommended mixture, and the fit uses them all.
        write_record(Path(scratch, "mixtures"), trials, only_mixture=True)
        measure(f"report, {trials:,} mixtures", *command, "report", Path(scratch, "mixtures"))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
