"""Lightning's Trainer, set up to do the training and nothing else."""

import logging
import signal
import threading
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
    """Without this environment, Lightning sees Slurm's variables and treats the trial as a Slurm task."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        """Report one rank. With more, Lightning waits for the GPU at every step to broadcast a SIGTERM flag.

        DDP takes the true number from torch's process group, and `Supervisor` stops the ranks together.
        """
        return 1

    def global_rank(self) -> int:
        return ranks.rank()

    def local_rank(self) -> int:
        """Lightning is shown only this rank's device."""
        return 0


class _Trainer(Trainer):
    @property
    def received_sigterm(self) -> bool:
        """If this were true, Lightning would exit at the next step, before the job had saved."""
        return False


class _KeepSigtermHandler(Callback):
    """Restores the process's own SIGTERM handler, which Lightning replaces just before training starts."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():  # Lightning leaves other threads alone.
            signal.signal(signal.SIGTERM, self._handler)


def fit(module: LightningModule, batches: Iterable[Any], device: torch.device, callback: Callback) -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        # Lightning warns of few loader workers, idle GPUs and frozen modules, which are all deliberate.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        trainer = _Trainer(
            accelerator=device.type,
            devices=1 if device.type == "cpu" else [device.index],
            strategy=_data_parallel() if ranks.count() > 1 else SingleDeviceStrategy(device),
            use_distributed_sampler=False,
            max_epochs=1,
            barebones=True,
            callbacks=[_KeepSigtermHandler(), callback],
            plugins=[_ExistingRanks()],
        )
        try:
            trainer.fit(module, batches)
        except SystemExit:
            # On Ctrl-C, Lightning exits and leaves SIGINT ignored.
            if signal.getsignal(signal.SIGINT) is not on_interrupt:
                signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None


def _data_parallel() -> DDPStrategy:
    # Some networks leave parameters unused under some losses. Batch-norm buffers are equal already.
    return DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
