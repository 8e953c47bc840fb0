import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

import sweeps
from sweeps.reporting.paper import drawing
from sweeps.reporting.paper.scenes import Box, Scene, most_detailed


@pytest.fixture
def run(sweep_file, inline):
    return sweeps.run(sweep_file("rows: {'$ours$': {}, prior: {model: dcp}}"), "run")


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def test_each_column_shows_its_methods_output_with_its_score(run, tiny_sources, hazesweep, monkeypatch):
    first = json.loads(hazesweep("figure", "run", "--format", "json").out)
    assert first["columns"] == ["Hazy input", *(row.trial for row in run.rows), "Ground truth"]
    assert [name.split("/")[0] for name in first["images"]] == ["a", "b", "c"]
    pdf = Path("figure.pdf").read_bytes()
    assert (pdf[:4], b"/Type3" in pdf, b"/DCTDecode" in pdf) == (b"%PDF", False, False)

    drawn, draw = [], drawing._figure
    monkeypatch.setattr(drawing, "_figure", lambda *given: drawn.append(given) or draw(*given))
    name = Path(first["images"][1].partition("@")[0]).name
    hazy, clear = (Path(tiny_sources["b"]["path"], side, name) for side in ("hazy", "gt"))
    ours = next(row for row in run.rows if row.trial == "$ours$")
    sweeps.dehaze(ours.checkpoint, hazy, "ours.png")
    sweeps.dehaze("clahe", hazy.parent, "theirs")
    rows = ["theirs=CLAHE", "$ours$"]
    second = sweeps.figure("run", out="paper/b.pdf", images=[f"b/{name}@0,8,48,32@3,4,5,6"], rows=rows)
    assert (second.png, second.columns[1:3]) == (Path("paper/b.png"), ["CLAHE", "$ours$"])
    [(scenes, columns)] = drawn
    assert scenes[0].boxes == [(0, 8, 48, 32), (3, 4, 5, 6)]
    for column, path in zip(columns, [hazy, f"theirs/{name}", "ours.png", clear], strict=True):
        np.testing.assert_array_equal(column.images[0], read(path))
    for column, [scores] in zip(columns, second.scores, strict=False):
        expected = peak_signal_noise_ratio(read(clear), column.images[0])
        assert scores["psnr"] == pytest.approx(expected, abs=0.01)
        assert column.captions == [[f"PSNR {scores['psnr']:.2f}"]]


def test_mistakes_are_named_and_nothing_is_written(run, tiny_sources, hazesweep):
    pairs = json.loads(hazesweep("evaluate", "identity", "run", "--format", "json").out)["images"]
    tested = [each["image"] for each in pairs if each["source"] == "a"]
    trained = next(name for index in range(12) if (name := f"hazy/{index}.png") not in tested)
    sweeps.dehaze("clahe", Path(tiny_sources["a"]["path"], trained), "few")
    Path("taken.pdf").touch()
    for arguments, told in [
        (f"--image a/{trained}", "not a hazy image of the test split"),
        (f"--image a/{tested[0]}@40,0,9,9", "is not inside"),
        (f"--image a/{tested[0]}@1,2,3", "@X,Y,WIDTH,HEIGHT"),
        (f"--image a/{tested[0]} --row few", "it has no output"),
        ("--row nobody", "unknown row"),
        ("--metrics pnsr", "unknown metric"),
        ("--out taken", "--overwrite"),
    ]:
        result = hazesweep("figure", "run", *arguments.split())
        assert (result.status, told in result.err) == (2, True), result.err
    assert not list(Path().glob("*.png"))


@pytest.mark.usefixtures("inline")
def test_photos_in_the_objective_are_drawn_but_their_scores_are_no_test_scores(
    sweep_file, tiny_sources, hazesweep
):
    photos = f"sources.c={{path: {tiny_sources['c']['path']}/hazy, role: objective}}"
    sweeps.train(sweep_file("objective: {metric: haze_density}"), "run", overrides=[photos])
    drawn = sweeps.figure("run", zoom=False)
    assert [name[0] for name in drawn.images] == ["a", "b", "c"]
    assert [list(scores) for scores in drawn.scores[1]] == [["psnr"], ["psnr"], ["haze_density"]]
    table = hazesweep("leaderboard", "run", "--format", "markdown")
    assert ("c has no test split" in table.err, "| c " in table.out) == (True, False)


def test_a_crop_is_drawn_from_the_pixels_inside_its_box():
    image = np.zeros((100, 200, 3), np.uint8)
    image[20:40, 120:160] = (0, 200, 0)
    # The file is twice as large as the image that the run scores.
    scene = Scene("a", 0, "x.png", image, None, 0.5, [Box(240, 40, 80, 40)])
    png = drawing.draw_figure([scene], [drawing.Column(["x"], [image], [[]])] * 4)["png"]
    picture = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB)
    green, black = ((picture == colour).all(2).sum() for colour in ((0, 200, 0), (0, 0, 0)))
    # The enlarged crop is all green, and as large as the whole image, of which 4% is green.
    assert green / black == pytest.approx(1.04 / 0.96, rel=0.05)


def test_the_default_crop_holds_the_detail():
    image = np.full((120, 160, 3), 90, np.uint8)
    image[71:89, 101:139] = np.random.default_rng(0).integers(0, 255, (18, 38, 1))
    assert most_detailed(image) == (100, 70, 40, 20)
