"""Run folders of whole searches, with folds, pruning and learning curves, made by the simulator."""

import math
import zlib

import numpy as np

from lightning_modules.jobs.schema import Update, mean_scores
from sweeps.record import entries
from sweeps.record.writer import writing
from tests.sweeps.simulated_runs import SCENES
from tests.sweeps.simulator import Simulator

FOLD_OFFSETS = (0, 5, -4)
"""How much easier each fold's scenes are. A comparison across folds is wrong by this much."""
MIXTURE = {"space": {"mixture": "simplex"}, "search": {"method": "mixture", "confirm": 1}}
TPE = {"space": {"lr": {"low": 1e-5, "high": 0.1, "log": True}, "loss.ssim": {"low": 0.01, "high": 1.0}}}


def by_mixture(stage, sources):
    shares = np.array([stage.mixture[0].get(name, 0) for name in sources])
    return 21 + np.linspace(3, 1, len(sources)) * np.log(shares + 0.1)


def by_lr(stage, sources):
    return np.full(len(sources), 21 - 0.4 * math.log10(stage.lr / 1e-3) ** 2)


def simulated_sweep(folder, sweep, level_of, jobs=math.inf, noise=0.1):
    """Write the run of `sweep`, stopped after `jobs` jobs. `level_of(stage, sources)` is the true score."""

    def scores(job, step):
        stage = job.stage or stages[job.parent]
        stages[job.id], fold = stage, simulator.record.folds.get(job.seed, 0)
        level = level_of(stage, sources) + FOLD_OFFSETS[fold % 3] - 4 * (1 - step / stage.steps) ** 3
        random = np.random.default_rng(zlib.crc32(f"{job.id} {step}".encode()))
        drawn = level[:, None] + random.normal(0, noise * SCENES**0.5, (len(sources), SCENES))
        return {name: {"psnr": each.tolist()} for name, each in zip(sources, drawn, strict=True)}

    def result_of(job):
        for step in range(job.first_step + 10, job.last_step, 10) if job.stage else ():
            update = Update(step=step, means=mean_scores([scores(job, step)]))
            simulator.append(entries.Validated(job=job.id, update=update))
        return scores(job, job.last_step if job.stage else 120)

    stages, sweep = {}, {"trial": {"model": "aod_net", "steps": 120}, **sweep}
    default = Simulator(sweep, None)
    sources, header = default.sweep.training_sources, default.header
    folds = [
        entries.Fold(
            sources={
                name: {
                    "images": [f"{offset} {image}" for image in each.images],
                    "scenes": [f"{scene} {offset}" for scene in each.scenes],
                }
                for name, each in header.sources.items()
            },
            hazy={name: {"psnr": [10 + offset] * SCENES} for name in sources},
        )
        for offset in FOLD_OFFSETS[1:]
    ]
    header = header.model_copy(update={"folds": folds, "sweep": default.sweep.model_dump(mode="json")})
    simulator = Simulator(sweep, result_of, header=header)
    while (jobs := jobs - 1) >= 0 and simulator.fill_slots():
        simulator.end_a_job()
    folder.mkdir(parents=True)
    with writing(folder, header) as writer:
        for entry in simulator.log:
            writer.append(entry)
    return folder
