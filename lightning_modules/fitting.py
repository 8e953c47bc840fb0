"""Lightning's Trainer, set up to do the training and nothing else."""

import logging
import signal
import warnings
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.strategies import DDPStrategy
from torch.utils.data import DataLoader

from lightning_modules import ranks


class _ExistingRanks(LightningEnvironment):
    """Always named, or a trial that inherits Slurm's variables takes itself for one of Slurm's tasks."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return ranks.count()

    def global_rank(self) -> int:
        return ranks.rank()

    def local_rank(self) -> int:
        """Lightning is shown only this rank's device."""
        return 0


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
            devices=[device.index or 0] if device.type == "cuda" else 1,
            strategy=_data_parallel() if ranks.count() > 1 else "auto",
            use_distributed_sampler=False,
            max_epochs=1,
            barebones=True,
            callbacks=[callback],
            plugins=[_ExistingRanks()],
        )
        # Lightning's answer to SIGTERM is to exit at the next step, before the job has saved.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        try:
            trainer.fit(module, loader)
        except SystemExit:
            # Lightning answers Ctrl-C by exiting, and leaves it ignored.
            if signal.getsignal(signal.SIGINT) is not on_interrupt:
                signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None


def _data_parallel() -> DDPStrategy:
    # Some networks leave parameters unused under some losses. Batch-norm buffers are equal already.
    return DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
