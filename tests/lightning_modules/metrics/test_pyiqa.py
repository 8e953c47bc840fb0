"""pyiqa is never installed for the tests, so these use a package with its interface."""

import sys

import pytest
import torch

from data_shards.errors import InputError
from lightning_modules.metrics import METRICS, from_pyiqa

PACKAGE = """
import torch

class Model(torch.nn.Module):
    def forward(self, output, clear=None):
        print("chatter", torch.rand(1))
        assert output.shape[:2] == (1, 3) and output.shape[2] > 4, "too small"
        return (output.mul_(2) if clear is None else output - clear).mean().log().reshape(1, 1)

def create_metric(name, device):
    if name == "unfetched":
        raise OSError("no network")
    return Model()
"""
CONFIGS = {
    "sharp+": {"metric_mode": "NR"},
    "psnr": {"metric_mode": "FR", "lower_better": True},
    "unfetched": {"metric_mode": "NR"},
    "fid": {"metric_mode": "NR", "lower_better": True},
}


@pytest.fixture
def pyiqa(tmp_path, monkeypatch):
    for path, text in {
        "pyiqa/__init__.py": PACKAGE,
        "pyiqa/default_model_configs.py": f"DEFAULT_CONFIGS = {CONFIGS}",
        "pyiqa-9.9.dist-info/METADATA": "Name: pyiqa\nVersion: 9.9\n",
    }.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "pyiqa"
    for module in ("pyiqa", "pyiqa.default_model_configs"):
        sys.modules.pop(module, None)
    from_pyiqa._model.cache_clear()


def test_a_metric_takes_its_direction_and_kind_from_pyiqa(pyiqa):
    found = [METRICS[name] for name in ("sharp+", "pyiqa_psnr")]
    assert [(each.protocol, each.higher_is_better, each.needs_reference) for each in found] == [
        ("sharp+ of pyiqa 9.9", True, False),
        ("psnr of pyiqa 9.9", False, True),
    ]
    assert "pyiqa" not in METRICS["psnr"].protocol


def test_scoring_leaves_the_image_the_random_state_and_standard_output_alone(pyiqa, capsys):
    image, state = torch.full((3, 8, 8), 0.5), torch.get_rng_state()
    assert METRICS.build("sharp+").alone(image) == METRICS.build("sharp+")(image, image) == 0
    assert METRICS.build("pyiqa_psnr")(2 * image, 0 * image) == 0
    assert image.unique().tolist() == [0.5]
    assert torch.equal(state, torch.get_rng_state())
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "side", "message"),
    [
        ("sharp+", 4, r"failed on a 4x4 image \(too small"),
        ("sharp+", 8, "it returned -inf"),
        ("unfetched", 8, "no network.*TORCH_HOME"),
        ("fid", 8, "one image at a time"),
        ("blunt", 8, "list_models"),
    ],
)
def test_each_failure_is_explained(pyiqa, name, side, message):
    with pytest.raises(InputError, match=message):
        METRICS.build(name).alone(torch.zeros(3, side, side))


def test_a_broken_installation_spares_the_built_in_metrics(pyiqa):
    (pyiqa / "__init__.py").write_text("import absent_dependency")
    with pytest.raises(InputError, match=r"could not be imported.*absent_dependency"):
        METRICS["sharp+"]
    assert METRICS["psnr_y_crop4"].higher_is_better


def test_without_pyiqa_the_message_says_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiqa", None)
    with pytest.raises(InputError, match="install pyiqa"):
        METRICS["musiq"]
