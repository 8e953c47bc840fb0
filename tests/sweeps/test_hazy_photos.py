import csv
import json
import shutil
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.stats import entropy, spearmanr

import sweeps
from data_shards.errors import InputError
from lightning_modules.jobs.schema import Outcome
from lightning_modules.training import job as training
from sweeps.record.record import read_record

pytestmark = pytest.mark.usefixtures("inline")
PHOTOS = 6
OBJECTIVE = "objective: {metric: entropy}\n"


@pytest.fixture
def album(tmp_path):
    random, folder = np.random.default_rng(1), tmp_path / "holiday"
    folder.mkdir()
    for index in range(PHOTOS):
        scene = cv2.resize(random.integers(0, 200, (5, 6, 3), np.uint8), (48, 40))
        cv2.imwrite(str(folder / f"IMG_{index}.png"), (0.5 * scene + 110).astype(np.uint8))
    return folder


@pytest.fixture
def with_photos(sweep_file, album):
    """Like `sweep_file`, with the album as a fourth source."""

    def write(text="", source=None, **trial):
        path, photos = sweep_file(text, **trial), {"path": str(album), **(source or {"role": "objective"})}
        path.write_text(
            path.read_text().replace("}}\ntrial", f'}}, "photos": {json.dumps(photos)}}}\ntrial', 1)
        )
        return path

    return write


@pytest.fixture
def scored_as(monkeypatch):
    """Replaces training. `scores_of(share of a)` gives the pairs' PSNR, and every source's entropy."""

    def install(scores_of):
        def run_job(job, runtime, *_):
            psnr, bits = scores_of(job.stage.mixture[0].get("a", 0)) if job.stage else (30, 5)
            scores = {name: {"psnr": [psnr] * 3, "ssim": [0.5] * 3, "entropy": [bits] * 3} for name in "abc"}
            scores["photos"] = {"entropy": [bits] * PHOTOS}
            return Outcome(status="finished", step=job.last_step, taken=job.steps, scores=scores)

        monkeypatch.setattr(training, "run_job", run_job)

    return install


def grey_entropy(path):
    return entropy(np.bincount(cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2GRAY).ravel()), base=2)


def test_shards_of_photos_hold_each_once_and_have_no_training_split(album, tmp_path, hazesweep):
    done = hazesweep("shard", album, tmp_path / "shards", "--hazy-only", "--val", 4, "--format", "json")
    assert json.loads(done.out)["splits"] == {"train": 0, "val": 4, "test": 2}
    stored = []
    for shard in (tmp_path / "shards").glob("*.tar"):
        with tarfile.open(shard) as tar:
            stored += [tar.extractfile(each).read() for each in tar if each.name.endswith(".png")]
    assert sorted(stored) == sorted(path.read_bytes() for path in album.iterdir())
    assert hazesweep("inspect", tmp_path / "shards", "--pairs").out.count("IMG_") == PHOTOS


def test_evaluate_scores_every_photo_before_and_after(album, tmp_path):
    sweeps.dehaze("dcp", album, tmp_path / "out")
    found = sweeps.evaluate("dcp", album, metrics=["entropy"], csv=tmp_path / "scores.csv")
    before, after = (
        [*map(grey_entropy, sorted(folder.glob("*.png")))] for folder in (album, tmp_path / "out")
    )
    assert (found.psnr, found.pairs) == (None, PHOTOS)
    assert found.hazy["holiday"]["entropy"] == pytest.approx(np.mean(before), abs=1e-4)
    with (tmp_path / "scores.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["image"])
    assert [float(row["entropy"]) for row in rows] == pytest.approx(after, abs=1e-4)
    outputs = sweeps.evaluate(tmp_path / "out", album, metrics=["entropy"])
    assert outputs.sources["holiday"]["entropy"] == pytest.approx(np.mean(after), abs=1e-4)


def test_evaluate_never_scores_a_photo_against_itself(album):
    found = sweeps.evaluate("identity", album)
    assert (found.psnr, found.sources) == (None, found.hazy)
    assert "give --hazy and --clear" in " ".join(found.notes)
    with pytest.raises(InputError, match="psnr needs ground truth"):
        sweeps.evaluate("identity", album, metrics=["psnr"])


def test_one_folder_of_pairs_that_marks_only_the_hazy_side_keeps_its_ground_truth(tiny_sources, tmp_path):
    (pairs := tmp_path / "pairs").mkdir()
    for side, mark in {"hazy": "_hazy", "gt": ""}.items():
        for path in Path(tiny_sources["a"]["path"], side).iterdir():
            shutil.copy(path, pairs / f"{path.stem}{mark}.png")
    found, expected = (
        sweeps.evaluate("identity", data, split="all", metrics=["entropy"]).psnr
        for data in (pairs, tiny_sources["a"]["path"])
    )
    assert found == pytest.approx(expected)


def test_clear_photos_that_a_run_put_haze_on_are_evaluated_as_its_pairs(with_photos, album):
    sweeps.train(with_photos(source={"haze": {"density": "light"}, "val": 1, "test": 1}), out="run")
    found = sweeps.evaluate("run", album, metrics=["entropy"])
    assert found.psnr == pytest.approx(sweeps.evaluate("run", "run").sources["photos"]["psnr"])


def test_clear_photos_that_are_called_hazy_get_a_warning(real_data, tmp_path):
    for side, is_doubted in {"GT": True, "hazy": False}.items():
        (folder := tmp_path / f"set{is_doubted}").mkdir()
        for index, path in enumerate(sorted((real_data / "NH-HAZE").glob(f"*_{side}.png"))[:3]):
            shutil.copy(path, folder / f"{index}.png")
        notes = sweeps.evaluate("identity", folder, hazy_only=True).notes
        assert any("as clear photos do" in note for note in notes) == is_doubted


@pytest.mark.parametrize(
    ("text", "source", "remedy"),
    [
        ("", {"hazy_only": True}, "cannot train. Add `role: objective`"),
        ("", {"role": "train"}, "`role: objective`"),
        ("objective: {metric: psnr}", None, "psnr cannot score photos"),
        ("space: {mixture: [{a: 1, photos: 1}]}", None, "photos"),
        ("", {"role": "objective", "val": 0}, "val"),
        ("", {"role": "objective", "haze": {"density": "light"}}, "Remove haze"),
    ],
)
def test_photos_are_refused_where_ground_truth_is_needed(with_photos, hazesweep, text, source, remedy):
    done = hazesweep("run", with_photos(text, source))
    assert (done.status, remedy in " ".join(done.err.split())) == (2, True), done.err


def test_photos_rank_a_sweep_that_every_command_can_read(with_photos, album, hazesweep):
    source = {"role": "objective", "val": 4}
    path = with_photos("space: {mixture: [1:0:0, 1:1:0, 0:1:1]}\nsearch: {confirm: 1}", source)
    assert hazesweep("run", path, "--out", "run").status == 0
    board = sweeps.leaderboard("run")
    for row in board.rows:
        assert row.score == pytest.approx(row.metrics["photos"]["entropy"])
        assert "photos" not in row.delivered
        assert "psnr" not in row.metrics["photos"]
    ranked_by = read_record("run").header.sources["photos"].images
    assert board.hazy_score == pytest.approx(np.mean([grey_entropy(album / n) for n in ranked_by]), abs=1e-4)
    assert hazesweep("report", "run").status == 0
    page = Path("run/report.html").read_text()
    assert page.count('<div class="photo">') == len(ranked_by) == 4
    assert "agree with PSNR?" in page
    for command in (
        *(f"leaderboard run --format {kind}" for kind in ("table", "csv", "markdown", "latex")),
        "leaderboard run --split test",
        "recommend run",
        "recommend run --metric psnr",
        "status run",
        "evaluate run run",
        "evaluate dcp run --add dcp",
        "export run exported",
        f"train {sweeps.recommend('run').sweep_file} --out by_photos",
        f"train {sweeps.recommend('run', 'psnr').sweep_file} --out by_psnr",
    ):
        done = hazesweep(*command.split())
        assert done.status == 0, (command, done.err)


def test_test_photos_are_scored_whole_and_choose_nothing(with_photos):
    sweeps.train(with_photos("metrics: [entropy]", {"role": "test"}), out="run")
    [row] = sweeps.leaderboard("run").rows
    assert row.score == pytest.approx(np.mean([row.metrics[name]["psnr"] for name in "abc"]))
    assert len(read_record("run").header.hazy["photos"]["entropy"]) == PHOTOS


def test_a_training_pair_whose_hazy_side_is_among_the_photos_does_not_train(album, tmp_path):
    random, pairs = np.random.default_rng(2), tmp_path / "pairs"
    pairs.mkdir()
    for index in range(8):
        # The two sides are unrelated, so only the hazy one can give the copy away.
        for side, darkest in {"hazy": 100, "gt": 0}.items():
            texture = cv2.resize(random.integers(darkest, 256, (16, 16, 3), np.uint8), (64, 64))
            cv2.imwrite(str(pairs / f"{index}_{side}.png"), texture)
    (tmp_path / "splits.csv").write_text("image,split\n6_gt.png,val\n7_gt.png,test")
    for index in range(2):
        cv2.imwrite(str(album / f"copy{index}.jpg"), cv2.imread(str(pairs / f"{index}_hazy.png")))
    (tmp_path / "sweep.yaml").write_text(
        "sources: {pairs: {path: pairs, splits: splits.csv}, photos: {path: holiday, role: objective}}\n"
        f"trial: {{model: aod_net, crop: 16, steps: 2}}\n{OBJECTIVE}"
    )
    sweeps.train(tmp_path / "sweep.yaml", out=tmp_path / "run")
    assert read_record(tmp_path / "run").header.sources["pairs"].masked == 2


@pytest.mark.parametrize("lowest_psnr", [3, 25])
def test_a_fooled_objective_is_exposed_and_harm_is_said_first(with_photos, scored_as, hazesweep, lowest_psnr):
    table = {0: (29, 5.0), 0.25: (27, 5.5), 0.5: (28, 6.0), 1: (lowest_psnr, 7.0)}
    scored_as(table.get)
    sweeps.run(with_photos(OBJECTIVE + "space: {mixture: [0:1:0, 1:3:0, 1:1:0, 1:0:0]}"), out="run")
    answer, board = sweeps.recommend("run"), sweeps.leaderboard("run")
    assert answer.mixture["a"] == 1
    assert answer.agreement["b"].correlation == pytest.approx(spearmanr(list(table.values())).statistic)
    assert answer.agreement["b"].psnr_lost == 29 - lowest_psnr
    assert "agree poorly" in board.verdict
    assert "agree poorly" in " ".join(answer.notes)
    for said in (answer.sentence, board.verdict, hazesweep("recommend", "run").out):
        assert said.startswith("Warning: by PSNR") == (lowest_psnr == 3), said


def test_the_mixture_search_follows_the_photos_and_not_psnr(with_photos, scored_as):
    scored_as(lambda share: (5 - share, 5 + share))
    sweeps.run(
        with_photos(OBJECTIVE + "space: {mixture: simplex}\nsearch: {method: mixture}", steps=12), out="run"
    )
    answer = sweeps.recommend("run")
    assert answer.mixture["a"] > 0.9
    assert answer.scenes == {"photos": PHOTOS}
    assert answer.sentence.startswith("Warning: by PSNR")
    assert answer.agreement["a"].correlation < -0.99
