import signal

import pytest
import torch
from pytorch_lightning import Callback, LightningModule

from lightning_modules.training.trainer import fit


class Counting(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.handlers = []

    def training_step(self, batch):
        self.handlers.append(signal.getsignal(signal.SIGTERM))
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.parametrize("before_batch", [0, 2], ids=["while starting", "while training"])
def test_sigterm_reaches_the_callers_handler_and_lightning_keeps_training(before_batch):
    received = []

    def handler(number, _):
        received.append(number)

    def batches():
        for index in range(4):
            if index == before_batch:
                signal.raise_signal(signal.SIGTERM)
            yield torch.zeros(1)

    earlier = signal.signal(signal.SIGTERM, handler)
    try:
        fit(module := Counting(), batches(), torch.device("cpu"), Callback())
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert (received, module.handlers) == ([signal.SIGTERM], [handler] * 4)
