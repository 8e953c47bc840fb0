import json
import os
import shutil
from pathlib import Path

import cv2
import pytest
from huggingface_hub import constants

import sweeps
from cluster.slurm import slurm_client as slurm
from data_shards.errors import InputError
from lightning_modules.detection import detectors
from lightning_modules.jobs.detection_task import DETECTION_METRICS
from sweeps.record.record import read_record
from tests.detection_sets import DarkSquares, write_voc

RANKED = "detection: fog\nobjective: {metric: map50}\n"
TWO_ROWS = "rows: {untouched: {model: identity}, prior: {model: dcp}}\n"


@pytest.fixture(autouse=True)
def fog(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(detectors, "_HuggingFace", DarkSquares)
    write_voc(tmp_path / "fog")
    yield tmp_path / "fog"
    detectors.load_detector.cache_clear()


def test_evaluate_scores_before_and_after_and_draws_the_boxes(hazesweep, fog):
    visible = sum(cv2.imread(str(path))[..., 1].min() < 125 for path in fog.glob("JPEGImages/*"))
    done = hazesweep("evaluate", "dcp", fog, "--format=json", "--pictures=drawn", "--csv=counts.csv")
    result = json.loads(done.out)
    assert (result["photos"], result["objects"], list(result["classes"])) == (24, 48, ["car", "motorbike"])
    assert 0 < result["hazy"]["recall"] == visible / 24 < result["recall"]
    assert result["hazy"]["map50_95"] == pytest.approx(visible / 24, abs=0.01)
    change = result["change"]["map50"]
    assert 0 < change["low"] < change["value"] == pytest.approx(result["map50"] - result["hazy"]["map50"])
    assert len([*Path("drawn").iterdir()]) == 24 == len(Path("counts.csv").read_text().splitlines()) - 1
    assert "was left alone" in hazesweep("evaluate", "dcp", fog, "--pictures=drawn").err

    shrunk = sweeps.evaluate("identity", fog, resize=48)
    assert shrunk.recall == shrunk.hazy["recall"] == visible / 24


def test_a_few_photos_get_a_caution_and_no_interval(hazesweep, tmp_path):
    write_voc(tmp_path / "few", 6)
    shown = hazesweep("evaluate", "dcp", "few", "--classes", "truck=car").out
    assert "6 photo(s) prove little" in shown
    assert "±" not in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dcp", "fog", "--metrics=ciede2000"], "takes no --metrics"),
        (["dcp", "fog", "--confidence=50"], "--confidence: 50.0 is not allowed"),
        (["dcp", "fog", "--classes=van"], "write each as old=new"),
        (["dcp", "fog/JPEGImages", "--detector=a/b"], "--detector goes with a detection set"),
        (["fog/JPEGImages", "fog"], "takes a model, not its outputs"),
    ],
)
def test_mistakes_get_one_message(hazesweep, arguments, message):
    done = hazesweep("evaluate", *arguments)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_sweep_ranks_on_validation_photos_and_opens_the_others_last(sweep_file, inline, hazesweep):
    board = sweeps.run(sweep_file(RANKED + TWO_ROWS + "search: {confirm: 2}"), "run")
    assert [row.trial for row in board.rows] == ["prior", "untouched"]
    assert board.decided
    val, test = (sweeps.evaluate("dcp", "fog", split=split) for split in ("val", "test"))
    assert {each["image"] for each in val.images}.isdisjoint(each["image"] for each in test.images)
    assert board.rows[0].metrics["detection"] == pytest.approx(
        {name: getattr(val, name) for name in DETECTION_METRICS}, abs=1e-5
    )
    assert (board.rows[0].test_score, board.hazy_score) == pytest.approx(
        (test.map50, val.hazy["map50"]), abs=1e-5
    )
    assert board.rows[1].gap.low == pytest.approx(val.change["map50"].low, abs=1e-4)
    assert sweeps.leaderboard("run", split="test").hazy_score == pytest.approx(test.hazy["map50"], abs=1e-5)

    assert sweeps.evaluate("run", "fog").images == test.images
    assert "12 of these photos were validation" in " ".join(sweeps.evaluate("run", "fog", split="all").notes)
    sweeps.evaluate("clahe", "run", add="equalised")
    added = next(row for row in sweeps.leaderboard("run").rows if row.trial == "equalised")
    assert added.score == pytest.approx(sweeps.evaluate("clahe", "fog", split="val").map50, abs=1e-5)

    again = hazesweep("run", "tiny.yaml", "--out=run", "--set", "detection.confidence=0.7")
    assert "detection.confidence was 0.5 and is now 0.7" in again.err


def test_no_row_wins_on_a_few_photos(sweep_file, inline, caplog):
    board = sweeps.run(sweep_file(RANKED + TWO_ROWS + "search: {confirm: 2}"), "run", ["detection.val=6"])
    assert board.rows[0].score > board.rows[1].score
    assert not board.decided
    assert "cannot be estimated from under 10 photos" in board.verdict
    assert "Declaring a winner needs at least 10" in caplog.text


def test_a_model_from_a_run_with_a_detector_is_exported_with_its_scores(sweep_file, inline):
    board = sweeps.run(sweep_file("detection: fog"), "run")
    card = sweeps.export("run", "model.safetensors").card.read_text()
    assert f"{board.rows[0].metrics['a']['psnr']:.4f}" in card


def test_a_column_changes_no_ranking_and_only_like_is_ranked_with_like(sweep_file, inline, hazesweep):
    text = "space: {mixture: [1:0:0, 1:1:0]}\n"
    plain = sweeps.run(sweep_file(text), "plain")
    beside = sweeps.run(sweep_file(text + "detection: fog"), "beside")
    assert [row.score for row in beside.rows] == [row.score for row in plain.rows]
    assert "detection.map50" in hazesweep("leaderboard", "beside", "--format=csv").out
    assert "detection" not in sweeps.leaderboard("beside", "plain").hazy_metrics
    best = max(row.metrics["detection"]["f1"] for row in beside.rows)
    assert sweeps.recommend("beside", metric="f1").score == pytest.approx(best)

    sweeps.run(sweep_file(text + RANKED), "one")
    sweeps.run(sweep_file(text + RANKED), "other", ["detection.val=11"])
    assert hazesweep("report", "one").status == 0
    with pytest.raises(InputError, match="their `detection` differs"):
        sweeps.leaderboard("one", "other")


@pytest.mark.parametrize(
    "search",
    [
        "space: {mixture: simplex}\nsearch: {method: mixture}",
        "space: {lr: {low: 0.001, high: 0.01}}\nsearch: {trials: 4}",
    ],
)
def test_adaptive_searches_follow_the_detector(sweep_file, inline, hazesweep, search):
    path = sweep_file(f"{RANKED}validate_every: 2\n{search}", steps=4)
    board = sweeps.run(path, "run", ["detection.val=3"])
    assert board.rows[0].score == pytest.approx(board.rows[0].metrics["detection"]["map50"])
    assert all("detection" in each.scores for each in read_record("run").outcomes.values())
    for command in ("recommend", "report"):
        assert hazesweep(command, "run").status == 0


def test_check_finds_what_would_fail_later(sweep_file, hazesweep, fog, tiny_sources):
    def check(text):
        done = hazesweep("check", sweep_file(text, model="identity"))
        return done.err if done.status == 2 else done.out

    assert "on 12 validation and 12 test photos, for car, motorbike" in check(RANKED)
    assert "objective.metric: map50 needs annotated photos" in check("objective: {metric: map50}")
    assert "objective.across: a detection" in check("detection: fog\nobjective: {metric: f1, across: worst}")
    assert "detection.detector: unknown detector" in check("detection: {path: fog, detector: yolo}")
    assert "has only 24 scene(s)" in check("detection: {path: fog, val: 30}")
    assert "holds no VOC .xml files" in check("detection: fog/JPEGImages")
    for photo in Path(tiny_sources["a"]["path"], "hazy").iterdir():
        shutil.copy(photo, fog / "JPEGImages")
        (fog / "Annotations" / f"{photo.stem}.xml").write_text("<annotation/>")
    assert "of a, which is trained on" in check(RANKED)
    (fog / "JPEGImages/p3.png").write_bytes(b"")
    assert "p3.png: it is not a readable image" in check(RANKED)


def test_submit_fetches_the_detector_to_where_the_nodes_look(sweep_file, monkeypatch):
    caches = []

    def fetch(name):
        caches.append([constants.HF_HUB_CACHE, os.environ.get("TORCH_HOME")])
        return DarkSquares(name)

    monkeypatch.setattr(detectors, "_HuggingFace", fetch)
    monkeypatch.setattr(slurm, "submit", lambda *_: "17")
    sweeps.evaluate("identity", "fog", split="val")
    Path("slurm.yaml").write_text(
        '{kind: slurm, nodes: 1, gpus_per_node: 1, time: "12:00:00", storage: shared}'
    )
    script = sweeps.submit(sweep_file(RANKED), "slurm.yaml").text
    assert caches[1] == [str(Path.cwd() / "shared/weights" / each) for each in ("hub", "torch")]
    assert all(each in script for each in caches[1])
