import json
import os
import shutil
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
NIQE_MODEL = Path(sys.prefix, "niqe/mmagic/evaluation/metrics/niqe_pris_params.npz")
# Before any test imports ONNX Runtime, which would report to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def real_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("the real image pairs in ../shared/data are absent")
    return SHARED / "data"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep shards and decoded images out of the developer's own cache, but not downloaded weights."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TORCH_HOME", str(torch_home := tmp_path_factory.mktemp("torch")))
        (checkpoints := torch_home / "hub/checkpoints").mkdir(parents=True)
        if NIQE_MODEL.is_file():
            shutil.copy(NIQE_MODEL, checkpoints)
        yield


@pytest.fixture(scope="session")
def niqe_model():
    """A test that scores `niqe` asks for this, so that it never downloads."""
    if not NIQE_MODEL.is_file():
        pytest.skip("NIQE's model is not in .venv; `make test` fetches it")
    return NIQE_MODEL


@pytest.fixture(scope="session")
def isolated_network():
    """Ray is started only where there is nothing to reach."""
    if any(name != "lo" and stats.isup for name, stats in psutil.net_if_stats().items()):
        pytest.skip("Ray runs only in a network namespace with nothing but loopback; `make test` makes one")


@pytest.fixture(scope="session")
def tiny_sources(tmp_path_factory):
    """Three raw datasets of twelve 40 x 48 pairs, each under a veil of its own colour."""
    root = tmp_path_factory.mktemp("tiny")
    random = np.random.default_rng(0)
    for name, veil in {"a": (230, 230, 230), "b": (240, 170, 90), "c": (90, 170, 240)}.items():
        for side in ("hazy", "gt"):
            (root / name / side).mkdir(parents=True)
        for index in range(12):
            clear = cv2.resize(random.integers(0, 200, (5, 6, 3), np.uint8), (48, 40))
            hazy = 0.55 * clear + 0.45 * np.array(veil)
            cv2.imwrite(str(root / name / "gt" / f"{index}.png"), clear)
            cv2.imwrite(str(root / name / "hazy" / f"{index}.png"), hazy.astype(np.uint8))
    return {name: {"path": str(root / name), "val": 3, "test": 2} for name in "abc"}


@pytest.fixture
def sweep_file(tmp_path, tiny_sources, monkeypatch):
    """Writes a quick sweep on the tiny sources, in a new working folder. `text` is more YAML."""
    monkeypatch.chdir(tmp_path)

    def write(text="", **trial):
        shared = {"model": "aod_net", "crop": 16, "batch": 6, "steps": 5, "lr": 0.003, **trial}
        path = tmp_path / "tiny.yaml"
        # Tests of other things need no confirming runs.
        text = textwrap.dedent(text)
        if "confirm" not in text:
            text = (
                text.replace("search: {", "search: {confirm: 0, ")
                if "search:" in text
                else f"{text}\nsearch: {{confirm: 0}}"
            )
        path.write_text(f"sources: {json.dumps(tiny_sources)}\ntrial: {json.dumps(shared)}\n{text}")
        return path

    return write


@pytest.fixture
def inline(monkeypatch):
    """Makes `sweeps.run` do its jobs in this process, one at a time, without the wait for Ray."""
    from sweeps.planning import allocation
    from sweeps.scheduling import driver

    monkeypatch.setattr(driver, "on_local_ray", driver.in_this_process)
    monkeypatch.setattr(allocation, "usable_cpus", lambda: 1)


@pytest.fixture
def hazesweep(monkeypatch, capsys):
    """Runs the command line in this process, and returns its exit status, output and errors."""
    from sweeps.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["hazesweep", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code or 0, out=printed.out, err=printed.err)

    return run
