import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import sweeps
from data_shards.common.plugins.code import Code, using
from data_shards.errors import InputError
from lightning_modules.networks.building import build_model, resolve_model
from lightning_modules.weights.checkpoints import read_checkpoint, save_checkpoint
from sweeps.config.overrides import split_path
from sweeps.config.yaml_text import parse_yaml
from sweeps.evaluation.lookup import find_model
from sweeps.record.record import read_record
from sweeps.submission.request import VARIABLE

pytestmark = pytest.mark.usefixtures("inline")

NET = """\
import pathlib
from torch import nn
from utils import conv
pathlib.Path("imported").touch()
print("chatter")
class Net(nn.Module):
    def __init__(self, width: int = 4, act=nn.ReLU, sizes: tuple[int, ...] = (3,)):
        super().__init__()
        self.first, self.act, self.last = conv(3, width), act(), conv(width, 3)
    def forward(self, x):
        return x + self.last(self.act(self.first(x.view(-1).view(x.shape))))
"""
UTILS = "from torch import nn\ndef conv(a, b):\n    return nn.Conv2d(a, b, 3, padding=1)\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


@pytest.fixture
def own(sweep_file):
    write({"net.py": NET, "utils.py": UTILS, "unused.py": ""})
    return lambda text="", model="net.py:Net", **trial: sweep_file(text, model=model, **trial)


def built(reference, folder=".", **options):
    with using(Code.gather([reference], Path(folder))):
        return build_model(resolve_model({"name": reference, **options}))


def test_the_run_folder_alone_scores_the_winner_again(own, tiny_sources, hazesweep):
    board = sweeps.run(own("space: {model.width: [2, 4]}"), "run")
    assert sorted(path.name for path in Path("run/code").iterdir()) == ["net.py", "utils.py"]
    Path("net.py").rename("moved.py")
    Path("run").rename("elsewhere")
    again = hazesweep("evaluate", "elsewhere", "elsewhere", "--split=val", "--format=json")
    assert json.loads(again.out)["psnr"] == pytest.approx(board.rows[0].score)
    shutil.copy(Path("elsewhere/checkpoints", Path(board.rows[0].checkpoint).name), "bare.pt")
    named = sweeps.evaluate("moved.py:Net", "elsewhere", split="val", weights="bare.pt")
    assert named.psnr == pytest.approx(board.rows[0].score)
    assert sweeps.run("elsewhere/sweep.resolved.yaml", "repeat").rows[0].score == board.rows[0].score


def test_it_exports_and_dehazes_from_the_run_folder(own, tiny_sources):
    sweeps.train(own(), "run")
    Path("net.py").rename("moved.py")
    sweeps.export("run", "exported")
    with pytest.raises(InputError, match="never runs code"):
        find_model("exported/model.safetensors")
    photo = Path(tiny_sources["a"]["path"], "hazy/0.png")
    sweeps.dehaze("run", photo, "one.png")
    sweeps.dehaze("moved.py:Net", photo, "two.png", weights="exported/model.safetensors")
    assert Path("one.png").read_bytes() == Path("two.png").read_bytes()


def test_a_file_may_end_in_capitals(own):
    Path("net.py").rename("NET.PY")
    score = sweeps.train(own(model="NET.PY:Net"), "run").rows[0].score
    Path("NET.PY").unlink()
    assert sweeps.evaluate("run", "run", split="val").psnr == pytest.approx(score)
    with pytest.raises(InputError, match=r"there is no file NET\.PY"):
        find_model("NET.PY:Net")


def test_new_code_on_a_runs_own_model_gets_a_remedy_that_works(own):
    write({"dim.py": "from torch import nn\nclass Dim(nn.Module):\n def forward(self, x): return x / 2"})
    weights, image = sweeps.train(own(), "run").rows[0].checkpoint, torch.rand(1, 3, 9, 7)
    with pytest.raises(InputError, match=r"--set cannot add dim\.py:Dim"):
        find_model("run", overrides=["after=dim.py:Dim"])
    dimmed = find_model("net.py:Net", weights, ["after=dim.py:Dim"]).dehazer(image)
    torch.testing.assert_close(dimmed, find_model("run").dehazer(image).clamp(0, 1) / 2)


def test_the_users_own_state_dict_loads(own):
    theirs = built("net.py:Net", width=2).network
    torch.save(theirs.state_dict(), "theirs.pth")
    image = torch.rand(1, 3, 9, 7)
    assert torch.equal(find_model("net.py:Net", "theirs.pth", ["width=2"]).dehazer(image), theirs(image))


def test_it_can_be_an_enhancer_or_an_expert(own):
    write({"dim.py": "from torch import nn\nclass Dim(nn.Module):\n def forward(self, x): return x / 2"})
    image = torch.rand(1, 3, 9, 7)
    assert torch.equal(find_model("identity", overrides=["after=dim.py:Dim"]).dehazer(image), image / 2)
    model = {"name": "routed", "mild": "net.py:Net", "dense": "dim.py:Dim", "width": 4}
    score = sweeps.train(own(model=model, crop=32, steps=2), "run").rows[0].score
    assert sweeps.evaluate("run", "run", split="val").psnr == pytest.approx(score)


def test_an_edit_cannot_reach_a_running_sweep(own):
    file = own("space: {model.width: [2, 4]}")
    calm = sweeps.run(file, "calm")
    edited = sweeps.run(file, "edited", progress=lambda *_: Path("utils.py").write_text("1 / 0"))
    assert [row.score for row in edited.rows] == [row.score for row in calm.rows]
    assert Path("edited/code/utils.py").read_text() == UTILS


def test_continuing_takes_new_comments_and_refuses_new_meaning(own):
    sweeps.run(own("space: {model.width: [2]}"), "run")
    write({"utils.py": f"# A comment.\n{UTILS}"})
    assert len(sweeps.run(own("space: {model.width: [2, 4]}"), "run").rows) == 2
    write({"utils.py": UTILS.replace("padding=1", "padding=1, bias=False")})
    with pytest.raises(InputError, match=r"utils\.py has changed .* Restore it from run/code/utils\.py"):
        sweeps.run("tiny.yaml", "run")
    assert "bias" not in Path("run/code/utils.py").read_text()
    sweeps.run("tiny.yaml", "other")
    assert len(sweeps.leaderboard("run", "other").rows) == 4


def test_code_that_only_crashed_may_be_mended(own):
    file = own(augment={"change.py:swap": 1})
    write({"change.py": "def swap(hazy, clear):\n    return hazy, claer\n"})
    assert re.search(r"change\.py:2: swap raised NameError", sweeps.run(file, "run").rows[0].message)
    write({"change.py": "def swap(hazy, clear):\n    return hazy, clear\n"})
    assert sweeps.run(file, "run").rows[0].status == "finished"


def test_reading_results_runs_none_of_it(own):
    write({"score.py": "import net\ndef mae(a, b):\n    return (a - b).abs().mean()\n"})
    sweeps.run(own("space: {mixture: [1:1:1, 4:1:1]}\nmetrics: [score.py:mae]"), "run")
    Path("imported").unlink()
    script = """
        import shutil, sys, sweeps
        sweeps.status("run"), sweeps.leaderboard("run"), sweeps.leaderboard("run", split="test")
        sweeps.recommend("run")
        assert sweeps.report("run").notes == []
        shutil.rmtree("run/pictures")
        assert "own code" in sweeps.report("run").notes[0]
        assert not {"torch", "pandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "model",
    [
        {"name": "net.py:Net"},
        {"name": "net.Net"},
        {"name": "aod_net", "before": {"name": "net.py:Net"}},
        {"name": "aod_net", "after": "net.py:Net"},
        {"name": "routed", "mild": "net:Net"},
    ],
    ids=str,
)
def test_a_checkpoint_alone_runs_no_code(own, model):
    save_checkpoint({"model": model, "weights": {}, "step": 0, "seconds": 0, "delivered": {}}, Path("x.pt"))
    for load in (
        lambda: find_model("x.pt"),
        lambda: find_model("aod_net", "x.pt"),
        lambda: sweeps.check(own(model="aod_net", weights="x.pt")),
    ):
        with pytest.raises(InputError):
            load()
    assert not Path("imported").exists()


def test_an_added_row_keeps_its_own_code(own):
    sweeps.train(own(steps=1, lr=1e-9), "first")
    write({"net.py": NET.replace("x + self.last", "1.4 * x - 0.5 + 0.01 * self.last")})
    better = sweeps.train("tiny.yaml", "second").rows[0].score
    sweeps.evaluate("second", "first", add="better")
    assert sweeps.leaderboard("first").rows[0].trial == "better"
    assert sweeps.evaluate("first", "first", split="val").psnr == pytest.approx(better)


FORWARD = "x + self.last(self.act(self.first(x.view(-1).view(x.shape))))"
HALVES = "x + self.last(self.first(nn.functional.interpolate(x[..., :: 16, :: 16], scale_factor=16)))"


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        ((FORWARD, "self.last(x)"), {}, r"net\.py:11: Net raised RuntimeError on an input of shape"),
        ((FORWARD, "self.first(x)"), {}, r"net\.py:10: Net returned float32 of shape \(2, 4, 16, 16\)"),
        ((FORWARD, "x, x"), {}, r"net\.py:10: Net returned a tuple"),
        ((FORWARD, f"({FORWARD}).detach()"), {}, r"net\.py:10: .* no weight affects"),
        ((FORWARD, f"({FORWARD}).sigmoid().mul_(2)"), {}, r"net\.py:10: .* in the backward pass"),
        ((FORWARD, HALVES), {}, r"net\.py:11: .*\(1, 3, 40, 48\).*`pad_to: 16`"),
        (("conv(3, width)", "conv(3, 'x')"), {}, r"utils\.py:3: .* built \(called from .*net\.py:9\)"),
        (("def forward(self, x):", "def forward(self, x)"), {}, r"net\.py:10: Net raised SyntaxError"),
        (("from utils", "from utlis"), {}, r"net\.py:3: .*No module named 'utlis'"),
        (('print("chatter")', "raise SystemExit(1)"), {}, r"net\.py:5: Net raised SystemExit"),
        (("(nn.Module):\n", ":\n"), {}, r"net\.py:6: .* must be a `torch.nn.Module`"),
        (("width: int = 4", "width: int"), {}, r"trial\.model\.width: Net has no default"),
        (("", ""), {"widht": 3}, r"trial\.model\.widht: .* Did you mean 'width'"),
        (("", ""), {"width": 2.5}, r"trial\.model\.width: 2.5 does not fit `width: int = 4`"),
        (("", ""), {"name": "net.py:Nett"}, r"trial\.model\.name: .* Choose from: Net"),
        (("", ""), {"name": "net.py"}, r"net\.py:MyName"),
        (("", ""), {"name": "lost.py:Net"}, r"there is no file lost\.py"),
        (("", ""), {"name": "lost.Net"}, r"No module named 'lost'"),
    ],
)
def test_check_names_the_users_file_and_line(own, hazesweep, edit, options, message):
    write({"net.py": NET.replace(*edit)})
    done = hazesweep("check", own(model={"name": "net.py:Net", **options}))
    assert done.status == 2
    assert re.search(rf"tiny\.yaml:2: .*{message}|tiny\.yaml:2: {message}", done.err), done.err


def test_pad_to_fits_a_network_to_any_size(own):
    write({"net.py": NET.replace(FORWARD, HALVES)})
    assert sweeps.train(own(model={"name": "net.py:Net", "pad_to": 16})).rows[0].status == "finished"


@pytest.mark.parametrize(
    ("body", "text", "trial", "message"),
    [
        ("a - b", "", {"loss": "f.py:f"}, r"f\.py:1: f returned float32 of shape"),
        ("b.mean()", "", {"loss": "f.py:f"}, r"f\.py:1: .* without a gradient"),
        (
            "a[:4], b[:4]",
            "",
            {"augment": {"f.py:f": 1}},
            r"f\.py:1: f returned a tuple \(uint8 of shape \(4,",
        ),
        ("float('nan')", "metrics: [f.py:f]", {}, r"f\.py:1: f returned nan"),
        ("1 / 0", "metrics: [f.py:f]", {}, r"f\.py:2: f raised ZeroDivisionError"),
        ("1", "objective: {metric: f.py:f}", {}, r"f\.py:1: .*higher_is_better"),
    ],
)
def test_check_tries_losses_metrics_and_augmentations(sweep_file, body, text, trial, message):
    write({"f.py": f"def f(a, b):\n    return {body}\n"})
    with pytest.raises(InputError, match=message):
        sweeps.check(sweep_file(text, **trial))


def test_own_versions_of_built_ins_give_the_same_numbers(sweep_file):
    text = """
        import torch
        class Psnr(torch.nn.Module):
            def forward(self, a, b):
                return -10 * (a - b).square().mean().log10()
        def flip(hazy, clear):
            return hazy[:, ::-1], clear[:, ::-1]
    """
    write({"same.py": text})
    ours = sweeps.train(sweep_file(augment={"hflip": 1}), "ours").rows[0]
    file = sweep_file("metrics: [same.py:Psnr]", loss="torch.nn.L1Loss", augment={"same.py:flip": 1})
    theirs = sweeps.train(file, "theirs").rows[0]
    assert theirs.metrics["a"]["same.py:Psnr"] == pytest.approx(ours.metrics["a"]["psnr"], abs=1e-3)


def test_what_the_constructor_froze_is_not_trained(own):
    write({"net.py": NET.replace("conv(3, width)", "conv(3, width).requires_grad_(False)")})
    trained = read_checkpoint(Path(sweeps.train(own()).rows[0].checkpoint))["weights"]
    torch.manual_seed(0)
    fresh = built("net.py:Net").state_dict()
    assert [name for name in fresh if torch.equal(fresh[name], trained[name])] == [
        "network.first.weight",
        "network.first.bias",
    ]


@pytest.mark.parametrize("reference", ["../lib.v2/nets/net.py:Net", "nets.net:Net", "nets.Net"])
def test_packages_and_their_imports_are_followed(tmp_path, monkeypatch, reference):
    monkeypatch.chdir(tmp_path)
    imports = (
        "import nets.deep.a, timm as real\nfrom .deep import b\nfrom nets.timm import conv\nreal.create_model"
    )
    files = {
        "nets/__init__.py": "from .net import Net",
        "nets/net.py": NET.replace("from utils import conv", imports),
        "nets/timm.py": UTILS,
        "nets/deep/a.py": "def later():\n    import helper",
        "nets/deep/b.py": "",
        "helper.py": "",
    }
    write({f"lib.v2/{name}": text for name, text in {**files, "nets/unused.py": ""}.items()})
    Path("sweeps").mkdir()
    if ".py" not in reference:
        monkeypatch.syspath_prepend(tmp_path / "lib.v2")
    Code.gather([reference], Path("sweeps")).copy_to(Path("copy"))
    shutil.rmtree("lib.v2")
    code = Code.from_copy([reference], Path("copy"))
    assert {place.removeprefix("_up_/lib.v2/") for place in code.files} == set(files)
    with using(code):
        assert build_model({"name": reference})(torch.rand(1, 3, 5, 5)).shape == (1, 3, 5, 5)
    assert "nets" not in sys.modules


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + UTILS.encode(),
        UTILS.replace("\n", "\r\n").encode(),
        b"# coding: latin-1\n# \xe9\n" + UTILS.encode(),
    ],
    ids=["bom", "crlf", "latin-1"],
)
def test_files_as_editors_save_them(own, saved):
    Path("utils.py").write_bytes(saved)
    assert Code.unpacked(Code.gather(["net.py:Net"], Path()).packed()).files["utils.py"] == saved
    assert built("net.py:Net", sizes=[1, 2]).parameter_count() == 223


def test_a_kubernetes_manifest_carries_the_code(own, tmp_path, monkeypatch, hazesweep):
    profile = {"kind": "kubernetes", "nodes": 1, "image": "x", "volume_claim": "x", "gpus_per_node": 1}
    write({"k.yaml": json.dumps({**profile, "mount_path": str(tmp_path / "claim")})})
    manifest = sweeps.submit(own("resources: {gpus_per_trial: 0}"), "k.yaml", dry_run=True).text
    head = parse_yaml(manifest)[0]["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    variables = {each["name"]: each.get("value") for each in head["containers"][0]["env"]}
    for name in ("net.py", "utils.py", "tiny.yaml"):
        Path(name).unlink()
    # The jobs run in this process, so there are no worker pods to wait for.
    monkeypatch.setenv(VARIABLE, json.dumps(json.loads(variables[VARIABLE]) | {"worker_pods": 0}))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    done = hazesweep("run-submitted")
    assert done.status == 0, done.err
    assert sweeps.leaderboard("claim/runs/tiny").rows[0].status == "finished"
    assert Path("claim/runs/tiny/code/utils.py").read_text() == UTILS


@pytest.mark.parametrize(
    "parts",
    [
        ("loss", "my.py:Edge", "weight"),
        ("loss", "../a/my.py:Edge"),
        ("stages", 1, "loss", "torch.nn:HuberLoss", "delta"),
        ("augment", "real", "my.py:noise", "sigma"),
        ("augment", "real", "MY.PY:noise", "sigma"),
        ("model", "nets/my.py:Net", "width"),
    ],
)
def test_a_name_is_one_part_of_a_dotted_path(parts):
    assert split_path(".".join(map(str, parts))) == parts


def test_a_metric_that_needs_no_reference_gets_only_the_output(sweep_file):
    write({"f.py": "def level(output, power=2):\n    return 0.5**power\nlevel.needs_reference = False"})
    sweeps.train(sweep_file("metrics: [f.py:level]"), out="run")
    assert {each["f.py:level"] for each in sweeps.leaderboard("run").rows[0].metrics.values()} == {0.25}
    assert not read_record(Path("run")).header.protocol.metrics["f.py:level"].needs_reference
