"""Lightning's Trainer, set up to do the training and nothing else.

A user's module may come from `pytorch_lightning` or from `lightning.pytorch`, and a Trainer accepts only the
classes of its own package. Our subclasses are therefore written as mixins, which `extended` completes.
"""

import functools
import importlib
import logging
import os
import signal
import socket
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import pytorch_lightning
import torch
from pytorch_lightning import LightningModule

from lightning_modules.distributed import ranks
from lightning_modules.training.step_groups import Batches, StepGroups

_LOGGERS = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric")


def fit(
    module: LightningModule, batches: Batches[Any], device: torch.device, after_step: Callable[[], None]
) -> None:
    """Train one of our own training methods."""
    with running(pytorch_lightning):
        trainer = make_trainer(
            pytorch_lightning,
            device,
            [callback_of(pytorch_lightning, on_train_batch_end=lambda *_: after_step())],
            hides_ranks=True,
            max_epochs=1,
            barebones=True,
            # Under Slurm, Lightning would resume from any `hpc_ckpt_*` file in this folder.
            default_root_dir=os.devnull,
        )
        trainer.fit(module, StepGroups(batches, after_step))


@contextmanager
def running(lightning: ModuleType) -> Iterator[None]:
    """Enclose the making and the use of a Trainer."""
    for name in _LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        # Lightning warns of few loader workers, idle GPUs and frozen modules, which are all deliberate.
        warnings.simplefilter("ignore", lightning.utilities.warnings.PossibleUserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        try:
            yield
        except SystemExit as stop:
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise RuntimeError(f"the training code called exit({stop.code!r})") from stop
            # On Ctrl-C, Lightning exits and leaves SIGINT ignored.
            if signal.getsignal(signal.SIGINT) is not on_interrupt:
                signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None


def make_trainer(
    lightning: ModuleType,
    device: torch.device,
    callbacks: Sequence[Any],
    plugins: Sequence[Any] = (),
    hides_ranks: bool = False,
    **options: Any,
) -> Any:
    """A Trainer of the package `lightning` that uses `device`, and the process group if there is one.

    With `hides_ranks`, Lightning is told of one rank. With more, it waits for the GPU at every step to
    broadcast a SIGTERM flag. DDP takes the true number from the process group either way.
    """
    hosts = ranks.gathered(socket.gethostname())
    environments = importlib.import_module(f"{lightning.__name__}.plugins.environments")
    environment = extended(environments.LightningEnvironment, _ExistingRanks)()
    environment.hosts, environment.hides_ranks = hosts, hides_ranks
    strategy = lightning.strategies.SingleDeviceStrategy(device)
    if len(hosts) > 1:
        strategy = lightning.strategies.DDPStrategy(
            # Lightning picks a rank's device from this list, and each rank sees only its own.
            parallel_devices=[device] * hosts.count(hosts[ranks.rank()]),
            # Some networks leave parameters unused under some losses.
            find_unused_parameters=True,
            # Our methods have no buffers but batch norm's, which are equal already.
            broadcast_buffers=not hides_ranks,
        )
    return extended(lightning.Trainer, _Trainer)(
        accelerator=device.type,
        devices=1 if device.type == "cpu" else [device.index],
        num_nodes=len(set(hosts)),
        strategy=strategy,
        use_distributed_sampler=False,
        callbacks=[_keeping_sigterm_handler(lightning), *callbacks],
        plugins=[environment, *plugins],
        **options,
    )


@functools.cache
def extended(base: type, mixin: type) -> Any:
    """A subclass of Lightning's class `base` with the methods of `mixin`."""
    return type(mixin.__name__, (mixin, base), {})


def callback_of(lightning: ModuleType, **hooks: Callable[..., object]) -> Any:
    """A callback with these hooks. Lightning would let a user's `LambdaCallback` replace one of ours."""
    methods = {name: staticmethod(hook) for name, hook in hooks.items()}
    return type("Hooks", (lightning.Callback,), methods)()


def _keeping_sigterm_handler(lightning: ModuleType) -> Any:
    """A callback that restores this process's SIGTERM handler, which Lightning replaces as it starts."""
    handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def restore(*_: object) -> None:
        if threading.current_thread() is threading.main_thread():  # Lightning leaves other threads alone.
            signal.signal(signal.SIGTERM, handler)

    return callback_of(lightning, on_train_start=restore)


class _ExistingRanks:
    """Without this environment, Lightning sees Slurm's variables and treats the trial as a Slurm task."""

    hosts: list[str]
    """The machine of each rank."""
    hides_ranks: bool

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return 1 if self.hides_ranks else len(self.hosts)

    def global_rank(self) -> int:
        return ranks.rank()

    def local_rank(self) -> int:
        return self.hosts[: ranks.rank()].count(self.hosts[ranks.rank()])

    def node_rank(self) -> int:
        return list(dict.fromkeys(self.hosts)).index(self.hosts[ranks.rank()])


class _Trainer:
    planned_steps = -1

    @property
    def max_steps(self) -> int:
        """What a module reads to size its schedule.

        As a limit, it would count each optimiser's steps, and so end a GAN's training halfway.
        """
        return self.planned_steps

    @property
    def received_sigterm(self) -> bool:
        """If this were true, Lightning would exit at the next step, before the job had saved."""
        return False
