"""Cross-validation, from the sweep file to the pixels that a model is trained on."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import sweeps
from data_shards.common.progress import silent
from lightning_modules.training import job
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from sweeps.record.record import read_record

GRID = "space: {lr: [0.003, 0.001]}\n"


def write_dataset(folder, numbers, seed=0):
    """Every pixel of scene n has n in its blue channel, so any crop says which scene it came from."""
    for side in ("hazy", "gt"):
        (folder / side).mkdir(parents=True)
    for number in numbers:
        clear = np.random.default_rng([seed, number]).integers(0, 200, (32, 32, 3), np.uint8)
        hazy = clear // 2 + 100
        for side, image in {"gt": clear, "hazy": hazy}.items():
            image[..., 0] = number
            cv2.imwrite(str(folder / side / f"{number:02}.png"), image)
    return str(folder)


@pytest.fixture(scope="module")
def ntire(tmp_path_factory):
    """Numbered like NH-HAZE, so 46-50 are its validation scenes and 51-55 its test scenes."""
    return write_dataset(tmp_path_factory.mktemp("ntire") / "nh", range(1, 56))


def write_sweep(folder, sources, text=GRID, **trial):
    trial = {"model": "aod_net", "crop": 16, "batch": 20, "steps": 5, "augment": "none", **trial}
    path = folder / "sweep.yaml"
    path.write_text(f"sources: {json.dumps(sources)}\ntrial: {json.dumps(trial)}\n{text}")
    return path


def numbers(paths):
    return {int(Path(path).stem) for path in paths}


def planned(folder, sources, text=GRID, single=False, **trial):
    """The numbers of source a's validation scenes on each fold."""
    plan = make_plan(SweepFile(write_sweep(folder, sources, text, **trial)), folder / "run", silent, single)
    return [numbers(pair.hazy.path for pair in fold["a"].scored_pairs) for fold in plan.folds]


@pytest.fixture(scope="module")
def trained(ntire, tmp_path_factory):
    """A finished sweep of two stages, and the scenes in the pixels that each of its seeds drew."""
    from sweeps.scheduling import driver

    folder, drawn, step_batches = tmp_path_factory.mktemp("folds"), {}, job.step_batches

    def watched(*arguments):
        batches = list(step_batches(*arguments))
        scenes = np.unique([side[..., 2].numpy() for batch in batches for side in (batch.hazy, batch.clear)])
        drawn.setdefault(torch.initial_seed(), set()).update(scenes.tolist())
        return batches

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "on_local_ray", driver.in_this_process)
        patch.setattr(job, "step_batches", watched)
        sweep = write_sweep(folder, {"a": ntire}, stages=[{"steps": 2}, {"steps": 2}])
        sweeps.run(sweep, folder / "run")
    return read_record(folder / "run"), drawn


def test_a_trial_draws_every_scene_but_those_that_it_is_scored_on(trained):
    record, drawn = trained
    held = {seed: numbers(record.header_for(seed).sources["a"].images) for seed in drawn}
    assert held[0] >= {46, 47, 48, 49, 50}
    assert len(set.union(*held.values())) == 10 * len({record.folds[seed] for seed in held})
    for seed, scenes in drawn.items():
        assert scenes == set(range(1, 51)) - held[seed]
