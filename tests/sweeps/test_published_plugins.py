"""Networks as their authors publish them, through the commands."""

import json
import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

import sweeps
from data_shards.errors import InputError
from sweeps.config.sweep_file import SweepFile
from sweeps.config.yaml_text import parse_yaml
from sweeps.planning.plan import make_plan

pytestmark = pytest.mark.usefixtures("inline")

DOCS = Path(__file__).parents[2] / "docs"
NET = """\
from torch import nn
class Net(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 1)
    def forward(self, x):
        y = super().forward(x)
        return [y[..., ::4, ::4], y[..., ::2, ::2], y]
"""
# Each range as the scale and shift from [0, 1].
UNIT, SIGNED, BYTES = (1, 0), (2, -1), (255, 0)
STD = torch.tensor([0.229, 0.224, 0.225])
IMAGENET = 1 / STD, -torch.tensor([0.485, 0.456, 0.406]) / STD


@pytest.fixture
def hazy_source(sweep_file, tiny_sources):
    Path("net.py").write_text(NET)
    return tiny_sources["a"]["path"]


def save_exact_weights(takes, returns):
    """Weights that undo the veil of the source `a`, for a network that works in these ranges."""
    gain = torch.ones(3) * returns[0] / takes[0] / 0.55
    bias = returns[1] - returns[0] * 0.45 * 230 / 255 / 0.55 - gain * takes[1]
    torch.save({"weight": gain.diag()[..., None, None], "bias": bias}, "w.pth")


@pytest.mark.parametrize(
    ("takes", "returns"), [(SIGNED, SIGNED), (BYTES, BYTES), (IMAGENET, UNIT), (UNIT, SIGNED)]
)
def test_evaluate_names_the_range_that_outside_weights_need(hazy_source, hazesweep, takes, returns):
    save_exact_weights(takes, returns)
    command = ["evaluate", "net.py:Net", hazy_source, "--weights=w.pth", "--format=json"]
    wrong = json.loads(hazesweep(*command).out)
    remedy = wrong["notes"][-1].partition(" add ")[2].removesuffix(".")
    right = json.loads(hazesweep(*command, *shlex.split(remedy)).out)
    assert wrong["psnr"] < 25 < 45 < right["psnr"]
    assert not any("range" in note for note in right["notes"])


def test_more_contrast_is_not_taken_for_the_right_range(hazy_source):
    # Under this veil, a network that does nothing gains several dB from inputs in [-1, 1].
    torch.save({"weight": torch.eye(3)[..., None, None], "bias": torch.zeros(3)}, "w.pth")
    plain = sweeps.evaluate("net.py:Net", hazy_source, weights="w.pth")
    options = ["input_range=[-1, 1]", "output_range=[0, 1]"]
    assert (
        sweeps.evaluate("net.py:Net", hazy_source, weights="w.pth", overrides=options).psnr > plain.psnr + 3
    )
    assert not any("range" in note for note in plain.notes)


def test_a_sweep_warns_of_its_starting_weights_and_its_winner_keeps_the_range(
    hazy_source, sweep_file, tiny_sources, caplog
):
    save_exact_weights(SIGNED, SIGNED)
    only_a = [f"sources={json.dumps({'a': tiny_sources['a']})}"]
    sweeps.check(sweep_file(model="net.py:Net", weights="w.pth"), overrides=only_a)
    assert "give the model `input_range: [-1, 1]`" in caplog.text
    caplog.clear()
    file = sweep_file(model={"name": "net.py:Net", "input_range": [-1, 1]}, weights="w.pth", lr=1e-9)
    assert sweeps.train(file, "run", only_a).rows[0].score > 45
    assert "pixel range" not in caplog.text

    sweeps.check(sweep_file(model="net.py:Net", weights=next(map(str, Path("run").glob("checkpoints/*.pt")))))
    assert "were trained with `input_range: [-1, 1]`" in caplog.text

    hazy, clear = (cv2.imread(f"{hazy_source}/{side}/0.png") for side in ("hazy", "gt"))
    sweeps.export("run", "out")
    sweeps.dehaze("run", f"{hazy_source}/hazy/0.png", "run.png")
    sweeps.dehaze("net.py:Net", f"{hazy_source}/hazy/0.png", "file.png", weights="out/model.safetensors")
    image = hazy.transpose(2, 0, 1)[None].astype(np.float32) / 255
    graph = onnxruntime.InferenceSession("out/model.onnx").run(None, {"hazy": image})[0]
    for output in (cv2.imread("run.png"), cv2.imread("file.png"), graph[0].transpose(1, 2, 0) * 255):
        assert np.abs(output - clear.astype(float)).max() <= 2
    assert "takes pixels in `[-1, 1]`" in Path("out/README.md").read_text()


def test_an_output_too_small_for_the_loss_is_refused_with_remedies_that_work(hazy_source, sweep_file, caplog):
    caplog.set_level("INFO")
    with pytest.raises(InputError, match=r"trial\.crop: .* at least 44, or .* `also_supervise`"):
        sweeps.check(sweep_file(model="net.py:Net", loss="ssim", crop=32))
    assert "outputs of net.py:Net at 25%, 50%" in caplog.text
    file = sweep_file(model={"name": "net.py:Net", "also_supervise": [1]}, loss="ssim", crop=32)
    assert sweeps.train(file).rows[0].status == "finished"


def test_dehaze_says_that_it_assumed_a_range(hazy_source):
    save_exact_weights(SIGNED, SIGNED)
    photo = f"{hazy_source}/hazy/0.png"
    assert "assumed" in sweeps.dehaze("net.py:Net", photo, "one.png", weights="w.pth").notes[0]
    told = sweeps.dehaze("net.py:Net", photo, "two.png", weights="w.pth", overrides=["input_range=[0, 1]"])
    assert told.notes == []


def yaml_blocks(page):
    texts = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return [parse_yaml(text.replace("!!float ", ""))[0] for text in texts]


@pytest.mark.filterwarnings("ignore:torch.meshgrid")
def test_the_manuals_five_networks_from_spandrel_train(sweep_file):
    rows = yaml_blocks("published-networks.md")[0]["rows"]
    file = sweep_file(f"rows: {json.dumps(rows)}", crop=40, batch=2, steps=2)
    board = sweeps.run(file, "run", ["sources.b.role=test", "sources.c.role=test"])
    assert {row.trial: row.status for row in board.rows} == dict.fromkeys(rows, "finished")
    assert len({row.score for row in board.rows}) == 5


def test_the_manuals_sweep_file_resolves_to_its_basicsr_configuration(sweep_file, tiny_sources):
    theirs, ours = yaml_blocks("basicsr.md")
    model, network = ours["trial"].pop("model"), theirs["network_g"]
    assert model.pop("name").endswith(f":{network.pop('type')}")
    assert model == network | {"pad_to": 4}
    Path("rrdb.yaml").write_text(json.dumps({"sources": tiny_sources, "trial": ours["trial"]}))
    plan = make_plan(SweepFile("rrdb.yaml", ["model=aod_net"]), None, lambda *_: None, single=True)
    (stage,) = plan.search.examples[0].settings.stages
    data, train = theirs["datasets"]["train"], theirs["train"]
    assert (stage.crop, stage.batch) == (data["gt_size"], data["batch_size_per_gpu"] * theirs["num_gpu"])
    assert (stage.steps, stage.warmup, stage.ema) == (
        train["total_iter"],
        train["warmup_iter"],
        train["ema_decay"],
    )
    assert (stage.lr, stage.optimizer["betas"]) == (train["optim_g"]["lr"], train["optim_g"]["betas"])
    assert stage.schedule["min_lr"] == train["scheduler"]["eta_min"]
    assert all(stage.schedule[key] == train["scheduler"][key] for key in ("periods", "restart_weights"))
    assert stage.loss["charbonnier"]["epsilon"] ** 2 == pytest.approx(train["pixel_opt"]["eps"])
