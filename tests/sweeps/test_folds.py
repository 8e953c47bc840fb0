"""Cross-validation, from the sweep file to the pixels that a model is trained on."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import sweeps
from data_shards.common.progress import silent
from data_shards.errors import InputError
from data_shards.ingest.options import ShardOptions
from data_shards.ingest.sharding import write_shards
from lightning_modules.training import batches
from sweeps.config.sweep_file import SweepFile
from sweeps.deployment.card import model_card
from sweeps.evaluation.lookup import find_model
from sweeps.planning.plan import make_plan
from sweeps.record.record import read_record
from sweeps.reporting.pictures import before_and_after
from sweeps.scheduling import driver
from sweeps.tracking.snapshots import trial_snapshot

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


def watch_crops(patch):
    """The scenes in the pixels that each seed is trained on from now on."""
    drawn, iterate = {}, batches._InProcess.__iter__

    def watched(loader):
        for batch in iterate(loader):
            scenes = torch.stack([batch.hazy, batch.clear])[..., 2].unique()
            drawn.setdefault(torch.initial_seed(), set()).update(scenes.tolist())
            yield batch

    patch.setattr(batches._InProcess, "__iter__", watched)
    return drawn


@pytest.fixture(scope="module")
def trained(ntire, tmp_path_factory):
    """A finished sweep of two stages, and the scenes that each of its seeds drew."""
    folder = tmp_path_factory.mktemp("folds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "on_local_ray", driver.in_this_process)
        drawn = watch_crops(patch)
        sweeps.run(write_sweep(folder, {"a": ntire}, stages=[{"steps": 2}, {"steps": 2}]), folder / "run")
    return read_record(folder / "run"), drawn


def test_a_trial_draws_every_scene_but_those_that_it_is_scored_on(trained):
    record, drawn = trained
    held = {seed: numbers(record.header_for(seed).sources["a"].images) for seed in drawn}
    assert held[0] >= {46, 47, 48, 49, 50}
    assert len(set.union(*held.values())) == 10 * len(held) >= 20
    for seed, scenes in drawn.items():
        assert scenes == set(range(1, 51)) - held[seed]


def test_no_job_is_shared_between_folds_or_with_the_fixed_split(trained):
    record, _ = trained
    settings = record.configurations[1].configuration.settings
    names = ["", *(record.header.on_fold(fold).held_out for fold in range(5))]
    for each in (settings, settings.model_copy(update={"stages": []})):
        jobs = [job.id for name in names for job in [*each.jobs(0, None, [1], name), each.test_job(0, name)]]
        assert len(set(jobs)) == len(jobs)
    for trial in (*record.trials[1].values(), *record.tests[1].values()):
        held_out = record.header_for(trial.seed).held_out
        last = settings.test_job(trial.seed, held_out) if trial.purpose == "test" else None
        assert trial.jobs[-1] == (last or settings.jobs(trial.seed, held_out=held_out)[-1]).id


def test_each_folds_hazy_scores_are_those_of_its_images(trained, ntire):
    for fold in range(5):
        header = trained[0].header.on_fold(fold)
        names = [Path(image).name for image in header.sources["a"].images]
        psnr = [
            cv2.PSNR(*(cv2.imread(f"{ntire}/{side}/{name}") for side in ("hazy", "gt"))) for name in names
        ]
        assert header.hazy["a"]["psnr"] == pytest.approx(psnr, abs=1e-3)


def test_evaluate_and_the_model_card_use_the_checkpoints_own_fold(trained, ntire):
    record, _ = trained
    trial = next(trial for trial in record.trials[1].values() if trial.fold)
    images, checkpoint = record.header_for(trial.seed).sources["a"].images, record.checkpoint(trial)
    for data in (record.folder, ntire):
        scored = sweeps.evaluate(checkpoint, data, split="val")
        assert [each["image"] for each in scored.images] == images
        assert [each["psnr"] for each in scored.images] == record.outcomes[trial.jobs[-1]].scores["a"]["psnr"]
        assert not any("optimistic" in note for note in scored.notes)
    assert any(note.startswith("40 of the") for note in sweeps.evaluate(checkpoint, ntire, split="all").notes)
    assert f"trained on 40 pairs, and validated on {', '.join(images)}." in model_card(
        find_model(checkpoint), {}
    )


def test_an_added_row_is_scored_on_fold_0_unless_it_trained_on_it(trained, ntire, tmp_path, inline):
    run = shutil.copytree(trained[0].folder, tmp_path / "run")
    scored = sweeps.evaluate("dcp", run, add="prior")
    record = read_record(run)
    assert [each["image"] for each in scored.images] == record.header.sources["a"].images
    assert [(trial.fold, record.trial_status(trial)) for trial in record.trials[3].values()] == [
        (0, "finished")
    ]
    assert record.checkpoint(record.trials[3][0]).is_file()
    sweeps.train(write_sweep(tmp_path, {"a": ntire}), tmp_path / "single")
    with pytest.raises(InputError, match="5 of the scored pairs show a photo from the training split"):
        sweeps.evaluate(tmp_path / "single", run, add="single")
    assert "5 of the scored pairs are from" in sweeps.evaluate(f"{ntire}/hazy", run, split="val").notes[0]


def test_a_run_keeps_its_folds_when_it_continues(trained, ntire, tmp_path):
    record, _ = trained
    sweep = write_sweep(tmp_path, {"a": ntire}, stages=[{"steps": 2}, {"steps": 2}])
    plan = make_plan(SweepFile(sweep, ["search.confirm=0"]), record.folder, silent)
    images = [record.header.on_fold(fold).sources["a"].images for fold in range(5)]
    assert [fold["a"].fold_record().images for fold in plan.folds] == images
    with pytest.raises(InputError, match=r"search\.folds was unset and is now 1"):
        sweeps.run(sweep, record.folder, ["search.folds=1"])


def test_a_seed_that_ran_on_another_fold_cannot_join_the_search(trained, ntire, tmp_path):
    sweep = write_sweep(tmp_path, {"a": ntire}, stages=[{"steps": 2}, {"steps": 2}])
    with pytest.raises(InputError, match="seed 1000 was a fresh seed with other validation scenes"):
        sweeps.run(sweep, trained[0].folder, ["search.seeds=[0, 1000]"])


def test_a_run_from_before_cross_validation_continues_on_its_fixed_split(ntire, tmp_path, inline):
    sweeps.run(write_sweep(tmp_path, {"a": ntire}), tmp_path / "run", ["search.folds=1", "search.confirm=0"])
    header = json.loads((tmp_path / "run/run.json").read_text())
    del header["folds"], header["sweep"]["train_on"], header["sweep"]["search"]["folds"]
    del header["sources"]["a"]["swapped"], header["sources"]["a"]["trained"]
    (tmp_path / "run/run.json").write_text(json.dumps(header))
    sweeps.run(tmp_path / "sweep.yaml", tmp_path / "run")
    record = read_record(tmp_path / "run")
    assert len(record.trials[1]) > 1
    for seed, trial in record.trials[1].items():
        assert numbers(record.header_for(seed).sources["a"].images) == {46, 47, 48, 49, 50}
        assert trial.jobs[-1] == record.configurations[1].configuration.settings.jobs(seed)[-1].id


def test_each_repeat_of_the_mixture_search_has_its_own_trunk_and_scenes(ntire, tmp_path, inline, monkeypatch):
    sources = {"a": ntire, "b": write_dataset(tmp_path / "b", range(1, 31))}
    text, drawn = "space: {mixture: simplex}\nsearch: {method: mixture}", watch_crops(monkeypatch)
    sweeps.run(write_sweep(tmp_path, sources, text, steps=6, batch=10), tmp_path / "run")
    record = read_record(tmp_path / "run")
    held = [
        numbers(path for each in record.header_for(seed).sources.values() for path in each.images)
        for seed in drawn
    ]
    assert (len(held), held[0] & held[1]) == (2, set())
    assert not any(scenes & own for scenes, own in zip(drawn.values(), held, strict=True))
    pictures = before_and_after(record, sweeps.leaderboard(record.folder), silent)
    assert pictures.examples
    for example in pictures.examples:
        shown = cv2.imread(str(example.files["clear"]))
        originals = Path(sources[example.source]).glob("gt/*")
        nearest = min(originals, key=lambda path: cv2.norm(cv2.imread(str(path)), shown))
        assert nearest.name == Path(example.image).name


def test_a_customary_split_is_widened_only_for_a_sweep_with_fresh_seeds(ntire, tmp_path):
    fixed, sources = {46, 47, 48, 49, 50}, {"a": ntire}
    folds = planned(tmp_path, sources)
    assert sorted(number for fold in folds for number in fold) == list(range(1, 51))
    assert (list(map(len, folds)), folds[0] > fixed) == ([10] * 5, True)
    assert planned(tmp_path, sources, GRID + "search: {confirm: 0}")[0] == fixed
    assert list(map(len, planned(tmp_path, sources, GRID + "search: {folds: 3}"))) == [16] * 3
    assert planned(tmp_path, sources, GRID + "search: {folds: 1}") == [fixed]
    assert planned(tmp_path, sources, single=True) == planned(tmp_path, sources, "") == [fixed]


@pytest.mark.parametrize("released", [False, True])
def test_only_a_split_that_hazesweep_chose_is_cross_validated(ntire, tmp_path, released):
    plain = write_dataset(tmp_path / "plain", range(100, 130))
    for split, scenes in {"train": range(20), "val": range(20, 23)}.items():
        write_dataset(tmp_path / "folders" / split, scenes)
    (tmp_path / "splits.csv").write_text("image,split\nhazy/100.png,val\n")
    cases = [
        (ntire, {}, [10] * 5),
        (plain, {}, [6] * 4),
        (plain, {"val": 4}, [4]),
        (plain, {"splits": str(tmp_path / "splits.csv")}, [1]),
        (tmp_path / "folders", {}, [3]),
    ]
    for index, (dataset, options, sizes) in enumerate(cases):
        shards = tmp_path / f"shards{index}"
        manifest = write_shards(Path(dataset), shards, ShardOptions(**options))
        if released:
            (shards / "manifest.json").write_text(manifest.model_dump_json(exclude={"val_is_default"}))
        assert list(map(len, planned(tmp_path, {"a": str(shards)}))) == sizes


def test_natural_weights_are_those_of_the_fixed_split(ntire, tmp_path):
    sources = {"a": ntire, "b": write_dataset(tmp_path / "b", range(100, 120), seed=1)}
    plan = make_plan(SweepFile(write_sweep(tmp_path, sources, mixture="natural")), tmp_path / "run", silent)
    assert plan.search.examples[0].settings.stages[0].mixture[0]["a"] == pytest.approx(45 / (45 + 16))


def test_starting_weights_that_may_have_seen_a_fold_keep_the_fixed_split(trained, ntire, tmp_path, caplog):
    record, _ = trained
    first, later = (record.checkpoint(trial) for trial in list(record.trials[1].values())[:2])
    other = {"a": write_dataset(tmp_path / "other", range(1, 56), seed=1)}
    assert len(planned(tmp_path, other, weights=str(first))) == 5
    assert not caplog.text
    assert len(planned(tmp_path, other, weights=str(shutil.copy(first, tmp_path)))) == 1
    assert "may have been trained on scenes that a fold would hold out" in caplog.text
    rows = f"rows: {{scratch: {{}}, tuned: {{weights: {first}}}}}"
    assert len(planned(tmp_path, {"a": ntire}, rows)) == 1
    assert "were trained on scenes that a fold would hold out" in caplog.text
    assert "optimistic" not in caplog.text
    planned(tmp_path, {"a": ntire}, weights=str(later))
    assert "were trained on 5 validation pair(s)" in caplog.text


def test_check_shows_the_folds(ntire, tmp_path, hazesweep):
    printed = hazesweep("check", write_sweep(tmp_path, {"a": ntire}), "--out", tmp_path / "run").out
    assert re.search(r"a +train +40 +10 +5 +0 +5 ", printed)
    assert "Each fresh seed validates on other scenes: 10 of a." in printed


def test_the_final_sweep_file_trains_on_all_but_the_test_scenes(
    ntire, tmp_path, hazesweep, inline, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    sources = {
        "a": ntire,
        "b": write_dataset(tmp_path / "b", range(100, 112)),
        "whole": {"path": write_dataset(tmp_path / "whole", [3, 47, 200]), "role": "test"},
    }
    text = "space: {mixture: ['9:1', '8:1']}\nsearch: {confirm: 0}\nvalidate_every: 2"
    sweeps.run(write_sweep(tmp_path, sources, text), "run")
    command = re.search(r"hazesweep (train \S+\.yaml)", hazesweep("recommend", "run").out)[1]
    drawn = watch_crops(monkeypatch)
    result = hazesweep(*command.split())
    assert (result.status, "has no validation scores" in result.out) == (0, True)
    assert {scene for scene in drawn[0] if scene < 100} == set(range(1, 51)) - {3, 47}
    final = "runs/sweep-final"
    [row] = sweeps.leaderboard(final).rows
    assert (row.status, row.score, row.rank, list(row.metrics)) == ("finished", None, None, ["whole"])
    [row] = sweeps.leaderboard(final, split="test").rows
    assert row.metrics["a"]["psnr"] == pytest.approx(sweeps.evaluate(final, ntire).psnr)
    assert "also trained on the validation pairs" in model_card(find_model(final), {})
    for arguments in (["status", final], ["report", final], command.split(), ["check", command.split()[1]]):
        assert hazesweep(*arguments).status == 0
    for arguments in (
        ["evaluate", final, final, "--split", "val"],
        ["evaluate", final, ntire, "--split", "val"],
        ["evaluate", "dcp", final, "--add", "prior"],
        ["recommend", final],
        ["leaderboard", final, "run"],
        ["train", "sweep.yaml", "--set", "train_on=all"],
    ):
        assert hazesweep(*arguments).status == 2
    record = read_record(final)
    assert "score" not in trial_snapshot(record, record.trials[1][0]).summary
