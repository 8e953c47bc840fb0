"""A network from outside the project, swept on both nodes with a few lines of YAML and nothing else."""

import re

import pytest

from tests.clusters_real.slurm_sweep import Sweep

pytestmark = pytest.mark.timeout(3600)

NET = """\
import os, pathlib, socket
from torch import nn
from blocks import block

class MyNet(nn.Module):
    def __init__(self, width: int = 8):
        super().__init__()
        self.layers = block(width)
        print("hello from", os.environ.get("SLURMD_NODENAME"), os.environ.get("RAY_AUTH_TOKEN"))

    def forward(self, hazy):
        if hazy.shape[0] == 3:  # Half a batch, which only a rank of a trial sees.
            pathlib.Path(__file__).with_name(f"trained-on-{socket.gethostname()}").touch()
        return hazy + self.layers(hazy)
"""
BLOCKS = """\
from torch import nn

def block(width):
    return nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 3, 1))
"""
SWEEP = """\
sources: {{a: {a[path]}, b: {b[path]}}}
trial:
  model: {{name: my_net.py:MyNet}}
  crop: 16
  batch: 6
  steps: 40
space: {{model.width: [4, 8]}}
search: {{confirm: 0}}
resources: {{gpus_per_trial: 0, workers_per_trial: 2}}
"""


def test_an_outside_network_is_swept_on_two_nodes(slurm, tiny_sources):
    sweep = Sweep(slurm, tiny_sources, {})
    files = {"sweep.yaml": SWEEP.format(**sweep.sources), "my_net.py": NET, "blocks.py": BLOCKS}
    assert len(files["sweep.yaml"].splitlines()) < 10
    for name, text in files.items():
        (sweep.folder / name).write_text(text)
    sweep.submit()
    for name in files:
        (sweep.folder / name).write_text("edited, while the job is still queued or starting")
    assert sweep.wait_until_ended()[0] == "COMPLETED", sweep.log()
    rows = sweep.answer("leaderboard", str(sweep.out))
    assert sorted((row["params"]["model.width"], row["status"]) for row in rows) == [
        (4, "finished"),
        (8, "finished"),
    ]
    assert len(list(sweep.folder.glob("trained-on-*"))) == 2
    assert (sweep.out / "code/blocks.py").read_text() == BLOCKS
    assert re.search(r"hello from n\d \[redacted\]", sweep.ask("logs", sweep.out, "t001").stdout)
    again = sweep.answer("evaluate", str(sweep.out), str(sweep.out), "--split=val")
    assert again["psnr"] == pytest.approx(rows[0]["score"])
