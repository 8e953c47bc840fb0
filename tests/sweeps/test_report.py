import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from skimage.measure import points_in_poly

import sweeps
from data_shards.images.decoding import decode
from sweeps.analysis.peers import Peers
from sweeps.analysis.recommending import recommend_run
from sweeps.record.record import read_record
from sweeps.reporting.ternary import CORNERS, Surface, ternary
from tests.sweeps.simulated_runs import SimulatedRun
from tests.sweeps.simulated_sweeps import MIXTURE, TPE, by_lr, by_mixture, simulated_sweep

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HOSTILE = "</script><img src=x onerror=alert(1)>{{ 7*7 }}\"'&" + "w" * 50


def with_mixtures(run, mixtures, direction=1, **options):
    for index, mixture in enumerate(mixtures):
        level = 20 + direction * np.log(np.divide(mixture, sum(mixture)) + 0.1)
        run.add(f"t{index}", level, [0, 1], list(mixture), halfway=level - direction, **options)
    return run


def many(count, sources):
    return np.unique(np.random.default_rng(0).integers(1, 30, (count, sources)), axis=0).tolist()


def scattered(run):
    for index, mixture in enumerate(many(30, 3)):
        run.add(f"t{index}", 20 + index / 9, mixture=mixture, params={"lr": index / 100})
    return run


SEVEN = [(1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)]
RATIOS = [(1, 1, 0), (5, 1, 0), (10, 1, 0), (20, 1, 0)]
# How to make each kind of run, how its page opens, and how many plots of the mixture it has.
KINDS = {
    "empty": (lambda f: SimulatedRun(f), "No configuration has finished: none has started.", 0),
    "one row": (lambda f: SimulatedRun(f, "a").add("x", 20), "psnr of 20.00, against 10.00", 0),
    "diverged": (lambda f: SimulatedRun(f).add("x", None).add("y", None), "finished: 2 diverged", 0),
    "untrained": (
        lambda f: SimulatedRun(f).add("x", 9, stages=0).add("y", 9, stages=0, noise=0),
        "No win",
        0,
    ),
    "no mixture": (lambda f: SimulatedRun(f).add("x", 22, [0, 1]).add("y", 20, [0, 1]), "x wins, 2 ahead", 0),
    "unfinished": (lambda f: with_mixtures(SimulatedRun(f), SEVEN[:3]), "Provisional: Train on", 1),
    "three": (lambda f: with_mixtures(SimulatedRun(f), SEVEN), "Train on a:b:c at 1:1:1", 1),
    "two": (lambda f: with_mixtures(SimulatedRun(f, "ab"), [(n, 6 - n) for n in range(7)]), "at 1:1", 3),
    "two of three": (lambda f: with_mixtures(SimulatedRun(f), RATIOS), "at 1:1:0", 3),
    "two of three, fitted": (
        lambda f: with_mixtures(SimulatedRun(f), [(n, 9, 0) for n in range(9)]),
        "a:b:c",
        3,
    ),
    "five": (lambda f: with_mixtures(SimulatedRun(f, "abcde"), many(30, 5)), "a:b:c:d:e at", 5),
    "lower": (lambda f: with_mixtures(SimulatedRun(f, higher_is_better=False), SEVEN, -1), "at 1:1:1", 1),
    "worst": (lambda f: with_mixtures(SimulatedRun(f, across="worst"), SEVEN), "at 1:1:1", 1),
    "staged": (lambda f: with_mixtures(SimulatedRun(f), SEVEN, stages=2), "at 1:1:1", 1),
    "scattered": (lambda f: scattered(SimulatedRun(f)), "t29 leads", 1),
    "hostile": (
        lambda f: with_mixtures(SimulatedRun(f, [HOSTILE, "b", "c"]), SEVEN, params={HOSTILE: HOSTILE}).add(
            HOSTILE, 5, params={HOSTILE: 1}
        ),
        HOSTILE,
        1,
    ),
}


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def show(browser):
    """Opens a run's report, and afterwards checks that it requested nothing and raised nothing."""
    page, trouble = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.endswith("/report.html") or trouble.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))

    def open_report(run):
        page.goto(sweeps.report(run).path.resolve().as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_gets_a_sound_page_that_fits_a_phone(tmp_path, show, kind):
    make, opening, plots = KINDS[kind]
    page = show(make(tmp_path / "run").write(complete=kind != "unfinished"))
    assert opening in page.inner_text("h1")
    assert page.locator("#mixture figure svg").count() == plots
    assert not re.search(r"\b(nan|inf|None)\b", page.inner_html("main") + page.inner_html("header"))
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_leaderboard_sorts_by_number_and_keeps_blanks_last(tmp_path, show):
    run = (
        SimulatedRun(tmp_path / "run").add("x", [9, 30, 30]).add("y", [10, 20, 20], [0, 1]).add("lost", None)
    )
    page = show(run.add("z", [100, -99, 0]).write())

    def sorted_by(header):
        page.locator("#leaderboard th", has_text=re.compile(header)).click()
        return [text.split()[0] for text in page.locator("#leaderboard tbody td.text").all_inner_texts()]

    assert sorted_by("^apsnr") == ["z", "y", "x", "lost"]
    assert sorted_by("^apsnr") == ["x", "y", "z", "lost"]
    assert sorted_by("time")[-1] == "y"
    page.get_by_text("Back to the ranking").click()
    assert page.locator("#leaderboard tbody .name").all_inner_texts() == ["x P", "y P", "z P", "lost"]


def test_the_first_click_puts_the_lowest_first_where_lower_is_better(tmp_path, show):
    run = SimulatedRun(tmp_path / "run", higher_is_better=False).add("x", [9, 1, 1]).add("y", [5, 9, 9])
    page = show(run.write())
    page.locator("#leaderboard th", has_text=re.compile("^aciede")).click()
    assert page.locator("#leaderboard tbody .name").first.inner_text().startswith("y")


def test_a_tpe_sweep_on_a_dark_phone(tmp_path, show):
    run = simulated_sweep(tmp_path / "run", TPE | {"search": {"trials": 8}}, by_lr)
    page, board = show(run), sweeps.leaderboard(run)
    page.set_viewport_size({"width": 360, "height": 800})
    assert " ".join(page.locator("h1, header .details").all_inner_texts()).startswith(board.verdict)
    assert f"{board.at_risk:.2f} dB, tolerance 0.30" in page.inner_text(".facts")
    assert page.locator("#effects figcaption").all_inner_texts() == [
        "lr mattered",
        "loss.ssim these trials cannot tell",
    ]
    pruned = sum(row.status == "pruned" for row in board.rows)
    assert page.locator("#curves figure").first.locator(".pruned").count() == pruned > 0
    page.locator(".scroller").evaluate("table => table.scrollLeft = 9999")
    assert page.locator("#leaderboard tbody .name").first.bounding_box()["x"] >= 0
    light = decode(page.screenshot()).mean()
    page.emulate_media(color_scheme="dark")
    assert (light > 200, decode(page.screenshot()).mean() < 60) == (True, True)


@pytest.mark.parametrize("jobs", [6, 99])
def test_a_mixture_search_has_its_map_and_answer_while_it_runs(tmp_path, show, jobs):
    run = simulated_sweep(tmp_path / "run", MIXTURE, by_mixture, jobs)
    page, record = show(run), read_record(run)
    assert record.complete == (jobs == 99)
    sentence = recommend_run(Peers(record)).sentence
    assert page.inner_text("h1") == "Provisional: " * (not record.complete) + sentence
    assert page.locator(".map .as-good").count() == 1
    labels = page.locator(".map .label").all_text_contents()
    assert {"answer", "equal, natural", "best single", "1:1:1 · +0.00"} <= set(labels)
    assert sum(" · " in label for label in labels) == 1 + page.locator(".map .branch").count()


def test_a_named_mixture_has_its_ratio_and_a_harmed_source_is_flagged(tmp_path, show):
    run = SimulatedRun(tmp_path / "run").add(
        "x", [30, 9, 30], mixture=[2, 1, 1], params={"mixture": "natural"}
    )
    page = show(run.add("y", 20, mixture=[1, 1, 1]).write())
    assert "natural = 2:1:1" in page.inner_text("#leaderboard tbody")
    assert page.locator("header .warning").all_inner_texts() == [
        "x makes b worse: its output has a psnr of 9.00, against 10.00 for the hazy input."
    ]


@pytest.mark.usefixtures("inline")
def test_a_real_mixture_sweep_opens_with_its_recommendation_and_has_working_sliders(sweep_file, show):
    sweeps.run(sweep_file("space: {mixture: simplex}\nsearch: {method: mixture}\nvalidate_every: 4", steps=8))
    page = show("runs/tiny")
    assert page.inner_text("h1") == recommend_run(Peers(read_record("runs/tiny"))).sentence
    assert (page.locator(".map .branch").count(), page.locator("#curves figure").count()) == (7, 4)
    assert "within one crop" in page.inner_text("#delivery")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [48] * 18
    slider, seen = page.locator(".slider").first, []
    for act in (
        lambda: slider.click(position={"x": 3, "y": 60}),
        lambda: page.keyboard.press("End"),
        lambda: page.check("#against-clear"),
    ):
        act()
        seen.append(decode(slider.screenshot()).mean())
    output, hazy, clear = seen
    assert (hazy > clear + 20, abs(output - hazy) > 2) == (True, True)
    page.locator(".slider").last.scroll_into_view_if_needed()
    assert page.locator(".choice").bounding_box()["y"] >= 0
    slider.click(position={"x": 60, "y": 60})
    page.goto("about:blank")
    page.go_back()
    page.wait_for_timeout(100)
    assert (
        slider.evaluate("it => it.style.getPropertyValue('--at')")
        == slider.locator("input").input_value() + "%"
    )


@pytest.mark.usefixtures("inline")
def test_pictures_are_made_once_and_are_left_out_with_a_reason(
    sweep_file, tiny_sources, hazesweep, monkeypatch
):
    shutil.copytree(tiny_sources["a"]["path"], "mine")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    [row] = sweeps.train(sweep_file(), overrides=["sources.a.path=mine"]).rows
    assert "<img" not in sweeps.report("runs/tiny", pictures=False).path.read_text()
    page, record = sweeps.report("runs/tiny").path.read_text(), read_record("runs/tiny")
    assert f"output {min(record.results(1)[0].scores['b']['psnr']):.2f} dB" in page.split("The worst")[1]

    shutil.rmtree("mine")
    shutil.rmtree("cache")
    command = [sys.executable, "-X", "importtime", "-m", "sweeps", "report", "runs/tiny"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (" torch\n" in imports, Path("runs/tiny/report.html").read_text()) == (False, page)

    shutil.rmtree("runs/tiny/pictures")
    assert "is gone" in hazesweep("report", "runs/tiny").out
    Path(row.checkpoint).unlink()
    assert "Left out: the checkpoint of train" in sweeps.report("runs/tiny").path.read_text()


@pytest.mark.parametrize(("higher_is_better", "flagged"), [(True, "b"), (False, "a")])
def test_only_a_source_that_clearly_got_worse_is_flagged(tmp_path, higher_is_better, flagged):
    run = SimulatedRun(tmp_path / "run", higher_is_better=higher_is_better).add(
        "x", 20, halfway=[18, 22, 20.1]
    )
    assert re.findall(r"<p[^>]*>In x, (\w+) peaked early", sweeps.report(run.write()).path.read_text()) == [
        flagged
    ]


def test_a_mixture_that_was_not_delivered_shows(tmp_path):
    run = SimulatedRun(tmp_path / "run").add("x", 20)
    run.entries[-1].outcome.delivered = {"a": 47, "b": 33, "c": 40}
    assert "within 7 crops" in sweeps.report(run.write()).path.read_text()


def test_a_scheduled_mixture_is_asked_step_by_step(sweep_file):
    sweeps.train(sweep_file(mixture={"schedule": {"0": "a", "100%": "b"}}))
    assert "within one crop" in sweeps.report("runs/tiny", pictures=False).path.read_text()


@pytest.mark.parametrize("direction", [1, -1])
def test_the_map_paints_each_mixture_in_the_colour_of_its_score(direction):
    def score(shares):
        return direction * np.log(shares + 0.1) @ [3, 1, 2]

    drawn = ternary(
        ["a", "b", "c"], [], np.empty((0, 3)), Surface(score, np.zeros(3), np.ones(3), 0), direction, None
    )
    shares = np.random.default_rng(0).dirichlet([2, 2, 2], 300)
    painted = np.full(len(shares), "", object)
    for colour, path in drawn.bands:
        outline = np.array(re.findall(r"[-\d.]+", path), float).reshape(-1, 2)
        painted[points_in_poly(shares @ CORNERS, outline)] = colour
    assert np.mean(painted == [drawn.legend.colour(each) for each in score(shares)]) > 0.98
    assert painted[(direction * score(shares)).argmax()] == drawn.legend.colours[-1]
