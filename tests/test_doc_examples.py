"""The pages on own code and on Python, followed block by block."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import sweeps
from sweeps.config.yaml_text import parse_yaml

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def follow(tmp_path, tiny_sources, monkeypatch, hazesweep, inline):
    monkeypatch.chdir(tmp_path)
    for name, source in {"Haze4K": "a", "NH-HAZE": "b"}.items():
        shutil.copytree(tiny_sources[source]["path"], tmp_path / "data" / name)

    def run(page):
        names = {}
        for language, text in re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
            if file := re.match(r"# (\w+\.(?:py|yaml))\n", text):
                Path(file[1]).write_text(_shortened(text) if language == "yaml" else text)
            elif language == "python":
                exec(text, names)
            elif language == "sh":
                for line in text.splitlines():
                    done = hazesweep(*shlex.split(line)[1:])
                    assert done.status == 0, done.err
        return names

    return run


def _shortened(text):
    sweep = parse_yaml(text)[0]
    sweep["trial"] |= {"steps": 4, "crop": 16} | (
        {} if "model.lr" in sweep.get("space", {}) else {"lr": 0.02}
    )
    return json.dumps(sweep | {"search": {"confirm": 0}})


def test_the_page_on_own_code(follow):
    follow("own-code.md")
    assert sorted(row.params["model.width"] for row in sweeps.leaderboard("runs/mine").rows) == [16, 32]
    scores = [row.score for row in sweeps.leaderboard("runs/extras").rows]
    assert len(set(scores)) == 4
    assert scores == sorted(scores)


def test_the_page_on_lightning_modules(follow):
    follow("lightning-modules.md")
    assert len({row.score for row in sweeps.leaderboard("runs/module").rows}) == 2


def test_the_page_on_python(follow):
    names = follow("python.md")
    table, rows = names["table"], names["board"].rows
    assert table["rank"].tolist() == [1, 2]
    assert table["score"].tolist() == [row.score for row in rows]
    assert table["real.psnr"].tolist() == [row.metrics["real"]["psnr"] for row in rows]
    assert names["data"].trainer.global_step == 20
