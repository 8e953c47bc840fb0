"""Each remedy that a message gives is followed, and each output is written whole or not at all."""

import errno
import os
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import sweeps
from data_shards.errors import InputError
from data_shards.ingest import first_use
from lightning_modules.networks import NETWORKS
from sweeps.record.record import read_record

NET = "from torch import nn\nfrom sizes import KERNEL\ndef build(): return nn.Conv2d(3, 3, KERNEL)\n"


def test_the_train_command_that_recommend_prints_finds_the_sweeps_own_code(sweep_file, inline, hazesweep):
    sweep = sweep_file("space: {mixture: [1:0:0, 0:1:1]}", model="net.py:build")
    Path("net.py").write_text(NET)
    Path("sizes.py").write_text("KERNEL = 1\n")
    best = sweeps.run(sweep).rows[0]
    Path("net.py").write_text("raise RuntimeError('edited since')\n")
    command = re.search(r"hazesweep (train .*)", hazesweep("recommend", "runs/tiny").out)[1]
    assert hazesweep(*shlex.split(command)).status == 0
    assert hazesweep(*shlex.split(command), "--set", "train_on=train", "--out", "again").status == 0
    assert sweeps.leaderboard("again").rows[0].score == best.score


def test_evaluate_says_where_the_options_for_pairing_go(sweep_file, tiny_sources, hazesweep):
    for theirs, ours in {"hazy": "one", "gt": "two"}.items():
        shutil.copytree(Path(tiny_sources["a"]["path"], theirs), Path("my data", ours))
    refusal = hazesweep("evaluate", "identity", "my data")
    assert (refusal.status, "--hazy" in refusal.err) == (2, True)
    command = re.search(r"`hazesweep (shard .*?SHARDS)`", refusal.err)[1]
    assert hazesweep(*shlex.split(command), "--hazy", "one", "--clear", "two").status == 0
    found, expected = (
        sweeps.evaluate("identity", data, split="all").psnr for data in ("SHARDS", tiny_sources["a"]["path"])
    )
    assert found == pytest.approx(expected)


def test_the_remedies_for_a_wrong_model_argument_work(sweep_file, tiny_sources):
    data, checkpoint = tiny_sources["a"]["path"], sweeps.train(sweep_file()).rows[0].checkpoint
    torch.save(NETWORKS.build("aod_net").state_dict(), "theirs.pth")
    with pytest.raises(InputError, match=r"NAME --weights theirs\.pth"):
        sweeps.evaluate("theirs.pth", data)
    assert sweeps.evaluate("aod_net", data, weights="theirs.pth").pairs
    with pytest.raises(InputError, match="Give the file alone"):
        sweeps.evaluate("ld_net", data, weights=checkpoint)
    assert sweeps.evaluate(checkpoint, data).model["name"] == "aod_net"


def test_a_damaged_winner_is_neither_evaluated_nor_exported(sweep_file, hazesweep):
    checkpoint = Path(sweeps.train(sweep_file()).rows[0].checkpoint)
    intact = checkpoint.read_bytes()
    checkpoint.write_bytes(intact[:6000] + bytes(512) + intact[6512:])
    commands = [("evaluate", "runs/tiny", "runs/tiny"), ("export", "runs/tiny", "out.safetensors")]
    for command in commands:
        result = hazesweep(*command)
        assert (result.status, "is damaged" in result.err) == (2, True)
    checkpoint.write_bytes(intact)
    assert [hazesweep(*command).status for command in commands] == [0, 0]


def test_the_leak_check_needs_neither_shards_nor_datasets(sweep_file, tiny_sources, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copytree(tiny_sources["a"]["path"], "copy")
    sweeps.train(sweep_file(), "leaky", ["sources.a.path=copy", "sources.a.val=1", "sources.a.test=0"])
    sweeps.train(sweep_file(), "fair")
    shutil.rmtree(read_record("leaky").header.sources["a"].location)
    Path("copy").rename("away")
    with pytest.raises(InputError, match="would be unfair"):
        sweeps.evaluate("leaky", "fair", add="leaky")

    # A run folder from before manifests were kept.
    shutil.rmtree("leaky/manifests")
    with pytest.raises(InputError, match=r"cannot be checked.*Put it back"):
        sweeps.evaluate("leaky", "fair", add="leaky")
    assert "cannot be checked" in sweeps.evaluate("leaky", "fair").notes[-1]
    Path("away").rename("copy")
    with pytest.raises(InputError, match="would be unfair"):
        sweeps.evaluate("leaky", "fair", add="leaky")


def test_a_run_is_evaluated_on_its_own_split_after_the_rules_for_splitting_changed(
    sweep_file, tiny_sources, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for path in Path(shutil.copytree(tiny_sources["a"]["path"], "tiles")).glob("*/*.png"):
        path.rename(path.with_stem(f"photo{int(path.stem) // 2}_tile{int(path.stem) % 2}"))
    with monkeypatch.context() as patch:
        patch.setattr(first_use, "open_dataset", partial(first_use.open_dataset, first_rules=True))
        row = sweeps.train(sweep_file(), "old", ["sources.a.path=tiles"]).rows[0]
    shutil.rmtree("cache")
    sweeps.train(sweep_file(), "new", ["sources.a.path=tiles"])
    assert read_record("new").header.sources["a"].images != read_record("old").header.sources["a"].images
    for data in ("old", "tiles"):
        assert sweeps.evaluate("old", data, split="val").sources["a"] == pytest.approx(row.metrics["a"])


@pytest.mark.parametrize(
    ("command", "writes_that_succeed"),
    [
        ("recommend runs/tiny", 0),
        ("init mixing_ratio", 0),
        ("evaluate runs/tiny runs/tiny --csv scores.csv", 0),
        ("export runs/tiny model.safetensors", 0),
        ("export runs/tiny model.safetensors", 1),
    ],
)
def test_a_full_disk_leaves_no_output_and_the_same_command_then_works(
    sweep_file, hazesweep, monkeypatch, command, writes_that_succeed
):
    def files():
        return {path: path.stat().st_size for path in Path().rglob("*") if path.is_file()}

    def fsync(_):
        if next(writes) >= writes_that_succeed:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sweeps.train(sweep_file(steps=1))
    before, writes = files(), iter(range(100))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = hazesweep(*command.split())
    assert "No space left" in result.out + result.err
    assert files() == before
    assert hazesweep(*command.split()).status == 0
    assert files().keys() > before.keys()


def test_an_empty_final_sweep_file_is_written_again_and_an_edited_one_is_kept(sweep_file):
    sweeps.train(sweep_file(steps=1))
    path = Path(sweeps.recommend("runs/tiny").sweep_file)
    whole = path.read_text()
    for found, expected in [("", whole), ("name: mine\n", "name: mine\n")]:
        path.write_text(found)
        sweeps.recommend("runs/tiny")
        assert path.read_text() == expected
