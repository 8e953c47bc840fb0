import csv
import json
import shutil
from pathlib import Path

import cv2
import pytest
from skimage.metrics import peak_signal_noise_ratio

import sweeps
from data_shards.errors import InputError
from lightning_modules.complexity import count_macs
from lightning_modules.networks.building import build_model


@pytest.fixture
def data(tiny_sources, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(tiny_sources["a"]["path"])


@pytest.fixture
def outputs(data):
    return Path(shutil.copytree(data / "hazy", "outputs"))


def test_scores_agree_with_scikit_image_on_raw_data_and_on_shards(data, hazesweep):
    result = json.loads(hazesweep("evaluate", "identity", data, "--split", "all", "--format", "json").out)
    expected = {
        f"hazy/{path.name}": peak_signal_noise_ratio(
            cv2.imread(str(data / "gt" / path.name)), cv2.imread(str(path))
        )
        for path in (data / "hazy").iterdir()
    }
    assert {image["image"]: image["psnr"] for image in result["images"]} == pytest.approx(expected)
    assert result["psnr"] == pytest.approx(sum(expected.values()) / 12)
    splits = sweeps.shard(data, "shards").splits
    assert sweeps.evaluate("identity", "shards", split="all").ssim == result["ssim"]
    assert sweeps.evaluate("identity", "shards").pairs == splits["test"]


def test_a_run_means_its_top_row_under_its_own_splits_and_size(sweep_file, inline, data):
    board = sweeps.run(sweep_file("space: {lr: [1e-6, 0.01]}\nresize: 32"))
    top = board.rows[0]
    for model in (board.folder, top.checkpoint):
        result = sweeps.evaluate(model, data, split="val")
        assert {"psnr": result.psnr, "ssim": result.ssim} == pytest.approx(top.metrics["a"])
        assert (result.resize, result.pairs, result.parameters) == (32, 3, 1761)
    assert result.macs == (1761 - 15) * 256 * 256
    assert sweeps.evaluate(board.folder, board.folder, split="val").psnr == pytest.approx(top.score)
    assert not any("optimistic" in note for note in sweeps.evaluate(board.folder, data).notes)
    notes = " ".join(sweeps.evaluate(board.folder, data, split="all", resize=0).notes)
    assert "shrunk to 32 pixels, but is scored at full size" in notes
    assert "7 of the scored pairs show a photo from the training split" in notes


def test_a_name_with_our_checkpoint_keeps_options_that_no_tensor_shows(sweep_file, data):
    row = sweeps.train(sweep_file(model={"name": "antn", "grid": "2x1", "width": 4})).rows[0]
    assert sweeps.evaluate("antn", data, split="val", weights=row.checkpoint).psnr == pytest.approx(
        row.metrics["a"]["psnr"]
    )
    assert sweeps.evaluate(row.checkpoint, data, overrides=["grid=1x1"]).model["grid"] == "1x1"


def test_options_and_metrics_reach_the_score(data, hazesweep):
    arguments = ["--set", "strength=0", "--metrics", "ciede2000,entropy", "--format", "json"]
    result = json.loads(hazesweep("evaluate", "dcp", data, *arguments).out)
    untouched = sweeps.evaluate("identity", data, metrics=["ciede2000"])
    assert (result["psnr"], result["ciede2000"]) == pytest.approx(
        (untouched.psnr, untouched.ciede2000), abs=1e-3
    )
    assert "entropy" in result["protocol"]


def test_the_confusion_matrix_counts_clear_images_as_none(sweep_file, hazesweep):
    run = sweeps.train(sweep_file(model={"name": "routed", "mild": "dcp", "dense": "dcp", "width": 4})).folder
    result = sweeps.evaluate(run, run)
    totals = {true: sum(counts.values()) for true, counts in result.confusion.items()}
    assert totals == {"none": 6, "mild": 6, "dense": 0}
    assert result.accuracy == sum(result.confusion[name][name] for name in totals) / 12
    assert "predicted dense" in hazesweep("evaluate", run, run).out


def test_outputs_are_matched_by_name_and_score_as_the_model_that_made_them(data, outputs):
    for path in list(outputs.iterdir()):
        path.rename(path.with_stem(f"{path.stem}_dehazed"))
    shutil.copyfile(data / "gt/0.png", outputs / "0_GT.png")
    theirs, ours = (sweeps.evaluate(model, data, split="all") for model in (outputs, "identity"))
    assert (theirs.images, theirs.parameters) == (ours.images, None)


def test_every_bad_output_is_named(data, outputs):
    for index in range(7):
        (outputs / f"{index}.png").unlink()
    cv2.imwrite(str(outputs / "7.png"), cv2.imread(str(outputs / "7.png"))[:20, :24])
    (outputs / "8.png").write_text("not an image")
    shutil.copyfile(outputs / "9.png", outputs / "9.bmp")
    with pytest.raises(InputError) as raised:
        sweeps.evaluate(outputs, data, split="all")
    expected = ["10 of 12", "7.png is 24x20, not 48x40", "8.png cannot be read", "9.bmp or 9.png"]
    for part in [*expected, *(f"hazy/{index}.png: it has no output" for index in range(7))]:
        assert part in str(raised.value)


def test_a_csv_holds_no_formula_and_replaces_no_file(data):
    for side in ("hazy", "gt"):
        shutil.copytree(data / side, f"=1+1/@{side}")
    result = sweeps.evaluate("identity", "=1+1", csv="scores.csv")
    with Path("scores.csv").open(newline="") as file:
        (row,) = csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert (row["source"], row["image"][:7], row["psnr"]) == ("'=1+1", "'@hazy/", result.psnr)
    with pytest.raises(InputError, match="already exists"):
        sweeps.evaluate("identity", data, csv="scores.csv")


def test_anything_joins_a_leaderboard_and_the_sweep_goes_on(sweep_file, inline, tiny_sources):
    path = sweep_file("space: {lr: [1e-6, 0.01]}\nsearch: {seeds: 2}\nresize: 32")
    run = sweeps.run(path).folder
    for name, source in tiny_sources.items():
        shutil.copytree(Path(source["path"], "gt"), f"perfect/{name}")
    assert "shrunk to 32 pixels" in sweeps.evaluate("perfect", run, add="oracle").notes[0]
    sweeps.evaluate("identity", run, add="untouched")
    board = sweeps.run(path, overrides=["space.lr=[1e-6, 0.01, 0.003]"])
    rows = {row.trial: row for row in board.rows}
    assert (len(rows), board.rows[0].trial, board.rows[0].score) == (5, "oracle", pytest.approx(100))
    assert rows["untouched"].score == pytest.approx(board.hazy_score)
    assert rows["untouched"].gap.covers_seeds
    assert "best configuration with weights" in sweeps.evaluate(run, run).notes[0]
    for model, options, message in [
        ("dcp", {"add": "oracle"}, "already has a row"),
        ("identity", {"add": "again"}, "as untouched"),
        ("dcp", {"add": "dcp", "split": "test"}, "Leave out --split"),
        ("perfect/a", {"add": "flat"}, "also fits another image"),
    ]:
        with pytest.raises(InputError, match=message):
            sweeps.evaluate(model, run, **options)
    assert len(sweeps.leaderboard(run).rows) == 5


def test_a_model_that_trained_on_a_runs_validation_images_cannot_join_it(sweep_file):
    leaky = sweeps.train(sweep_file(), "leaky", ["sources.a.val=1", "sources.a.test=0"]).folder
    with pytest.raises(InputError, match="would be unfair"):
        sweeps.evaluate(leaky, sweeps.train(sweep_file()).folder, add="leaky")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ffanet"], "Did you mean 'ffa_net'"),
        (["aod_net"], "needs training"),
        (["aod_net", "--weights", "absent.pth"], "there is no file"),
        (["outputs/0.png"], "not a hazesweep checkpoint"),
        (["outputs", "--set", "a=1"], "takes no --weights or --set"),
        (["dcp", "--set", "strenght=1"], "Did you mean 'strength'"),
        (["dcp", "--metrics", "psnrr"], "Did you mean 'psnr'"),
        (["dcp", "--resize", "4"], "16 or more"),
        (["dcp", "--add", "x"], "not a run folder"),
    ],
)
def test_a_mistake_gets_one_message(data, outputs, hazesweep, arguments, message):
    result = hazesweep("evaluate", arguments[0], data, *arguments[1:])
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_published_weights_improve_real_hazy_images(real_data):
    data, weights = real_data / "SOTS/outdoor", real_data / "weights/aod_net.pth"
    assert sweeps.evaluate("aod_net", data, weights=weights).psnr > sweeps.evaluate("identity", data).psnr + 2


def test_a_routed_models_macs_count_both_experts_even_if_it_never_blends(sweep_file, data):
    expert = {"name": "antn", "grid": "1x1", "width": 4}
    model = {"name": "routed", "mild": expert, "dense": expert, "width": 1, "sure": 0}
    run = sweeps.train(sweep_file(model=model, steps=1)).folder
    assert sweeps.evaluate(run, data).macs > 2 * count_macs(build_model(expert))
