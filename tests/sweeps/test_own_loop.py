import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from data_shards.common.progress import silent
from data_shards.errors import InputError
from lightning_modules.tensors import to_unit_range
from lightning_modules.training.batches import open_stream
from sweeps.config.sweep_file import SweepFile
from sweeps.data import MixedDataset
from sweeps.planning.plan import make_plan

NOISY = """
import random, numpy, torch
def noisy(hazy, clear, rng):
    hazy[0, 0] = random.randrange(256), numpy.random.randint(256), rng.integers(256)
    hazy[0, 1] = int(torch.rand(1) * 255)
    return hazy, clear
"""

TWO_RANKS = """
import json, sys, torch, pytorch_lightning as pl
from sweeps.data import MixedDataModule

class Watcher(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.validated = torch.nn.Parameter(torch.ones(1)), [], 0
    def training_step(self, batch):
        self.seen.append(batch["hazy"])
        return self.weight.sum()
    def validation_step(self, batch):
        self.validated += 1
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
    def on_train_end(self):
        torch.save((torch.stack(self.seen), self.validated), f"{self.current_epoch}-{self.global_rank}.pt")

for epochs, start in [(2, None), (3, "step=4.ckpt")]:
    data = MixedDataModule(json.loads(sys.argv[1]), "4:1:1", crop=8, batch=4, steps=3, workers=1)
    saver = pl.callbacks.ModelCheckpoint(".", "{step}", every_n_train_steps=4, save_top_k=-1)
    ranks = {"accelerator": "cpu", "devices": 2, "strategy": "ddp_fork"}
    trainer = pl.Trainer(**ranks, max_epochs=epochs, num_sanity_val_steps=0, callbacks=saver, logger=False)
    trainer.fit(Watcher(), data, ckpt_path=start)
"""


def hazy(crops):
    return torch.stack([each["hazy"] for each in crops])


def test_the_crops_are_those_of_a_trial(sweep_file, tiny_sources):
    plan = make_plan(SweepFile(sweep_file(mixture="4:0:2", seed=3)), None, silent)
    stream = open_stream(plan.search.examples[0].settings.stages[0], plan.runtime, 3)
    crops = MixedDataset(tiny_sources, (2, 0, 1), crop=16, seed=3, length=30)
    for step, batch in enumerate(DataLoader(crops, 6)):
        assert torch.equal(batch["clear"], to_unit_range(torch.tensor(stream[step].clear)))
        assert sorted(batch["source"]) == list("aaaacc")
    assert step == 4


def test_workers_change_nothing_and_epochs_go_on(tiny_sources, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("noisy.py").write_text(NOISY)
    options = {"crop": 8, "augment": {"noisy.py:noisy": 1}}
    whole = hazy(MixedDataset(tiny_sources, length=24, **options))
    assert len(whole[:, :, 0, 0].unique(dim=0)) == 24
    crops = MixedDataset(tiny_sources, length=12, **options)
    assert torch.equal(hazy(pickle.loads(pickle.dumps(crops))), whole[:12])
    loader = DataLoader(crops, 4, num_workers=2, persistent_workers=True)
    for epoch, expected in enumerate(whole.split(12)):
        crops.set_epoch(epoch)
        assert torch.equal(torch.cat([batch["hazy"] for batch in loader]), expected)


def test_two_ranks_share_the_batches_and_resume(tiny_sources, tmp_path, isolated_network):
    subprocess.run([sys.executable, "-c", TWO_RANKS, json.dumps(tiny_sources)], cwd=tmp_path, check=True)
    expected = hazy(MixedDataset(tiny_sources, "4:1:1", crop=8, length=36)).unflatten(0, (9, 2, 2))
    for rank in range(2):
        (first, validated), (resumed, _) = (torch.load(tmp_path / f"{end}-{rank}.pt") for end in (2, 3))
        assert torch.equal(first, expected[:6, :, rank])
        assert torch.equal(resumed, expected[4:, :, rank])
        assert validated == 2 * 9


@pytest.mark.parametrize(
    ("mixture", "extra", "message"),
    [
        ("1:1", {}, "^mixture: the ratio 1:1 has 2 part"),
        ("equal", {"d": Path("lost")}, "^sources.d: .*lost does not"),
    ],
)
def test_a_mistake_names_the_argument(tiny_sources, mixture, extra, message):
    with pytest.raises(InputError, match=message):
        MixedDataset(tiny_sources | extra, mixture)
