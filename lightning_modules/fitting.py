"""Lightning's Trainer, set up to do the training and nothing else."""

import logging
import signal
import warnings
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader


def fit(module: LightningModule, loader: DataLoader[Any], device: torch.device, callback: Callback) -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        # Advice on loader workers, idle GPUs and frozen modules, all of which are deliberate here.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        trainer = Trainer(
            accelerator=device.type,
            devices=1,
            max_epochs=1,
            barebones=True,
            callbacks=[callback],
            # Or a trial that inherits Slurm's variables takes itself for one of Slurm's tasks.
            plugins=[LightningEnvironment()],
        )
        try:
            trainer.fit(module, loader)
        except SystemExit:
            # Lightning answers Ctrl-C and SIGTERM by exiting, and leaves Ctrl-C ignored.
            if signal.getsignal(signal.SIGINT) is not on_interrupt:
                signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
