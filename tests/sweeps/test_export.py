import hashlib
import json
from pathlib import Path

import numpy as np
import onnxruntime
import PIL.Image
import pytest
import safetensors.torch
import torch

import sweeps
from data_shards.errors import InputError
from lightning_modules.weights.checkpoints import load_dehazer
from sweeps.deployment.card import _text


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_runs_winner_is_exported_with_its_mixture_checksums_and_scores(
    sweep_file, inline, hazesweep, tiny_sources
):
    board = sweeps.run(sweep_file("space: {lr: [1e-6, 0.01]}", mixture="3:1:0", loss={"l1": 1, "mse": 0.25}))
    top = board.rows[0]
    result = json.loads(hazesweep("export", board.folder, "out", "--format", "json").out)
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "README.md",
        "model.onnx",
        "model.safetensors",
    ]

    original, hazy = load_dehazer(Path(top.checkpoint)), torch.rand(1, 3, 21, 33)
    torch.testing.assert_close(safetensors.torch.load_file("out/model.safetensors"), original.state_dict())
    (output,) = onnxruntime.InferenceSession("out/model.onnx").run(None, {"hazy": hazy.numpy()})
    torch.testing.assert_close(torch.tensor(output), original(hazy).clamp(0, 1), atol=1e-4, rtol=0)
    data = tiny_sources["a"]["path"]
    assert sweeps.evaluate("out/model.safetensors", data, split="all").psnr == pytest.approx(
        sweeps.evaluate(board.folder, data, split="all").psnr
    )

    card = Path(result["card"]).read_text()
    assert "a 75.0%, b 25.0%" in card
    assert "| 1 x l1 + 0.25 x mse |" in card
    assert hashlib.sha256(Path("out/model.onnx").read_bytes()).hexdigest() in card
    for name, source in json.loads(Path(board.folder, "run.json").read_text())["sources"].items():
        assert source["checksum"] in card
        assert f"| {name} | val | 3 | {top.metrics[name]['psnr']:.4f} |" in card
    assert "options were changed" not in card
    changed = sweeps.export(board.folder, "chain.safetensors", overrides=["before=clahe"])
    assert "options were changed" in changed.card.read_text()
    assert sweeps.evaluate("chain.safetensors", data).model["before"]["name"] == "clahe"


def test_nothing_is_overwritten_unasked_and_the_model_never():
    sweeps.export("dcp", "m.safetensors")
    with pytest.raises(InputError, match="--overwrite"):
        sweeps.export("identity", "m.safetensors")
    with pytest.raises(InputError, match="is an input"):
        sweeps.export("m.safetensors", "m.safetensors", overwrite=True)
    assert sweeps.export("m.safetensors", "m.onnx").model["name"] == "dcp"


def test_a_refusal_writes_nothing_and_gives_the_remedy(hazesweep):
    result = hazesweep("export", "dip", "out")
    assert (result.status, "end OUT in .safetensors" in result.err, list(Path().iterdir())) == (2, True, [])
    assert "no export to .pt" in hazesweep("export", "dcp", "m.pt").err


def test_a_truncated_export_is_called_damaged():
    path = sweeps.export("dcp", "m.safetensors").files["safetensors"].path
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match="is damaged"):
        sweeps.export(path, "out")


def test_a_users_text_is_no_markup_in_the_card():
    assert _text("<b>nh_haze</b>\n| ![x](y) _z_") == r"\<b\>nh_haze\</b\> \| !\[x\](y) \_z\_"


OWN_NETWORK = """
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self, width: int = 4):
        super().__init__()
        self.down, self.norm = nn.Conv2d(3, width, 3, 2, 1), nn.GroupNorm(2, width)
        self.gate, self.up = nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, 3, 1)
        self.tied = self.up

    def forward(self, x):
        y = self.norm(self.down(x))
        return x + self.up(F.interpolate(y * self.gate(y).sigmoid(), scale_factor=2.0)) / 10
"""


def test_a_users_own_network_is_exported_and_loaded_again(sweep_file, inline, tiny_sources):
    Path("net.py").write_text(OWN_NETWORK)
    board = sweeps.run(sweep_file(model={"name": "net.py:Net", "width": 6, "pad_to": 2}))
    assert "FILE.py:NAME --weights" in sweeps.export(board.folder, "out").card.read_text()
    photo = PIL.Image.open(f"{tiny_sources['a']['path']}/hazy/0.png").crop((0, 0, 33, 21))
    photo.save("odd.png")
    sweeps.dehaze("net.py:Net", "odd.png", "dehazed.png", weights="out/model.safetensors")
    hazy = np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 255
    (output,) = onnxruntime.InferenceSession("out/model.onnx").run(None, {"hazy": hazy})
    assert np.abs(255 * output[0].transpose(1, 2, 0) - np.asarray(PIL.Image.open("dehazed.png"))).max() < 0.53


def test_a_readme_of_the_users_own_is_never_replaced(tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    with pytest.raises(InputError, match="not a model card"):
        sweeps.export("identity", tmp_path, overwrite=True)
    assert (tmp_path / "README.md").read_text() == "Mine"
