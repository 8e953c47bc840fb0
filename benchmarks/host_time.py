"""The host's time for one training step, with a network that does almost nothing. It needs no Ray.

python -m benchmarks.host_time --data FOLDER_OF_PAIRS

A GPU cannot take steps faster than the host issues them, so this time limits every small network.
The network is one 1 x 1 convolution, and a batch is two 8-pixel crops. The bare PyTorch loop and the
barebones Lightning loop are handed their batch. hazesweep runs `sweeps.train` with its defaults, and
draws and augments real crops. All three use fused Adam, which is the fastest ordinary choice.
"""

import argparse
import itertools
import logging
import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

import sweeps
from benchmarks.measuring import write_sweep

STEPS = 1000
WARM_UP_STEPS = 100
ROUNDS = 9
NETWORK = """
import time
from torch import nn

class Network(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 1)
        self.times = []

    def forward(self, hazy):
        self.times.append(time.process_time())
        if len(self.times) == {steps}:
            with open({path!r}, "w") as file:
                file.write(" ".join(map(str, self.times)))
        return super().forward(hazy)
"""


def mean_period(times: list[float]) -> float:
    return (times[-1] - times[WARM_UP_STEPS]) / (len(times) - 1 - WARM_UP_STEPS)


def bare_step() -> float:
    network, times = nn.Conv2d(3, 3, 1), []
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
    hazy, clear = torch.rand(2, 2, 3, 8, 8)
    for _ in range(STEPS):
        times.append(time.process_time())
        loss = nn.functional.l1_loss(network(hazy), clear)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return mean_period(times)


class BareModule(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network, self.times = nn.Conv2d(3, 3, 1), []

    def training_step(self, batch: Tensor) -> Tensor:
        self.times.append(time.process_time())
        return nn.functional.l1_loss(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-4, fused=True)


def lightning_step() -> float:
    module, batches = BareModule(), itertools.repeat(torch.rand(2, 2, 3, 8, 8), STEPS)
    Trainer(accelerator="cpu", max_epochs=1, barebones=True).fit(module, batches)
    return mean_period(module.times)


def our_step(data: Path) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "network.py").write_text(NETWORK.format(steps=STEPS, path=str(folder / "times")))
        sweep = {
            "sources": {"only": {"path": data}},
            "trial": {"model": "network.py:Network", "crop": 8, "batch": 2, "steps": STEPS},
            "resources": {"gpus_per_trial": 0},
        }
        sweeps.train(write_sweep(folder / "sweep.yaml", sweep), folder / "run")
        return mean_period([float(each) for each in (folder / "times").read_text().split()])


def main(data: Path) -> None:
    # An idle thread of torch's pool spins, which would count as the host's time.
    torch.set_num_threads(1)
    # Importing Lightning sets this, and it slows every optimiser step. A bare loop would not have it.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK")
    warnings.simplefilter("ignore")
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    rounds = [(bare_step(), lightning_step(), our_step(data)) for _ in range(ROUNDS)]
    for index, name in enumerate(["bare PyTorch", "barebones Lightning", "hazesweep"]):
        seconds = statistics.median(each[index] for each in rounds)
        ratios = sorted(each[index] / each[0] for each in rounds)
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(f"{name:20}{seconds * 1e6:6.0f} µs a step, {statistics.median(ratios):.2f}x ({spread})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    main(parser.parse_args().data.resolve())
