import signal

import pytest
import torch
from pytorch_lightning import LightningModule

from lightning_modules.training.step_groups import STEPS_PER_GROUP, StepGroups
from lightning_modules.training.trainer import fit


class Counting(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.handlers = []

    def training_step(self, batches):
        self.handlers += [signal.getsignal(signal.SIGTERM) for _ in batches]
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.parametrize("before_batch", [None, 2], ids=["while starting", "while training"])
def test_sigterm_reaches_the_callers_handler_and_lightning_keeps_training(before_batch, monkeypatch):
    received = []

    def handler(number, _):
        received.append(number)

    class Batches(list):
        def __iter__(self):
            for index in range(len(self)):
                if index == before_batch:
                    signal.raise_signal(signal.SIGTERM)
                yield self[index]

    def open_groups(groups, opened=StepGroups.__iter__):
        if before_batch is None:
            signal.raise_signal(signal.SIGTERM)
        return opened(groups)

    monkeypatch.setattr(StepGroups, "__iter__", open_groups)
    earlier = signal.signal(signal.SIGTERM, handler)
    try:
        fit(module := Counting(), Batches(range(4)), torch.device("cpu"), lambda: None)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert (set(received), module.handlers) == ({signal.SIGTERM}, [handler] * 4)


@pytest.mark.parametrize("steps", [1, STEPS_PER_GROUP, 2 * STEPS_PER_GROUP + 1])
def test_each_batch_is_trained_on_once_and_in_order_and_is_followed_by_one_call(steps):
    events = []

    class Recording(Counting):
        def training_step(self, batches):
            for batch in batches:
                events.append(batch)
            return self.weight.sum()

    fit(Recording(), range(steps), torch.device("cpu"), lambda: events.append("after"))
    assert events == [event for step in range(steps) for event in (step, "after")]
