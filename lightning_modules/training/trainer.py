"""Lightning's Trainer, set up to do the training and nothing else."""

import logging
import signal
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from lightning_modules.distributed import ranks


class _ExistingRanks(LightningEnvironment):
    """Always named, or a trial that inherits Slurm's variables takes itself for one of Slurm's tasks."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        """Told of several ranks, Lightning waits for the GPU at every step, to broadcast a SIGTERM flag.

        DDP takes the true number from torch's process group, and `Supervisor` stops the ranks together.
        """
        return 1

    def global_rank(self) -> int:
        return ranks.rank()

    def local_rank(self) -> int:
        """Lightning is shown only this rank's device."""
        return 0


def fit(module: LightningModule, batches: Iterable[Any], device: torch.device, callback: Callback) -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        # Advice on loader workers, idle GPUs and frozen modules, all of which are deliberate here.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        trainer = Trainer(
            accelerator=device.type,
            devices=1 if device.type == "cpu" else [device.index],
            strategy=_data_parallel() if ranks.count() > 1 else SingleDeviceStrategy(device),
            use_distributed_sampler=False,
            max_epochs=1,
            barebones=True,
            callbacks=[callback],
            plugins=[_ExistingRanks()],
        )
        # Lightning's answer to SIGTERM is to exit at the next step, before the job has saved.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        try:
            trainer.fit(module, batches)
        except SystemExit:
            # Lightning answers Ctrl-C by exiting, and leaves it ignored.
            if signal.getsignal(signal.SIGINT) is not on_interrupt:
                signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None


def _data_parallel() -> DDPStrategy:
    # Some networks leave parameters unused under some losses. Batch-norm buffers are equal already.
    return DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
