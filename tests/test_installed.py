"""The demo, from a built wheel, away from the checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import sweeps

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.usefixtures("isolated_network")
def test_the_demo_runs_from_a_wheel_and_clearly_beats_the_hazy_input(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    # The dependencies are borrowed. A folder named in a .pth file does not bring the editable install along.
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    install = ["install", "--quiet", "--no-deps", "--no-index", "--ignore-installed", *tmp_path.glob("*.whl")]
    subprocess.run([python, "-m", "pip", *install], check=True)

    away = {"cwd": tmp_path, "text": True, "env": os.environ | {"PYTHONPATH": ""}}
    assert subprocess.check_output(
        [python, "-c", "import sweeps; print(sweeps.__file__)"], **away
    ).startswith(str(packages))
    printed = subprocess.check_output([tmp_path / "env/bin/hazesweep", "demo"], **away)
    board = sweeps.leaderboard(tmp_path / "runs/demo")
    assert board.rows[0].score > board.hazy_score + 4
    assert all(
        means["psnr"] > board.hazy_metrics[source]["psnr"] + 1
        for source, means in board.rows[0].metrics.items()
    )
    assert "synthetic" in printed
    assert "hazesweep init" in printed
    page = (tmp_path / "runs/demo/report.html").read_text()
    assert "report.html" in printed
    assert all(part in page for part in ("light:patchy:dense at", "is synthetic", "data:image/jpeg"))
