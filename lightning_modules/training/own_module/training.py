"""Trains a user's LightningModule for one job, exactly as an uninterrupted `Trainer.fit` would."""

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import torch
from torch import Tensor

from data_shards.common.plugins.importing import importer_of
from data_shards.storage.pairs import PairReader
from data_shards.stream.batch import Batch
from lightning_modules.dehazer import Dehazer
from lightning_modules.distributed import ranks
from lightning_modules.distributed.batch_norm import synchronise_batch_norm
from lightning_modules.hardware.devices import CPU
from lightning_modules.jobs.heartbeat import Pulse
from lightning_modules.jobs.own_code import OWN_STEP
from lightning_modules.jobs.schema import Options, StageSettings
from lightning_modules.methods.curves import Curves
from lightning_modules.networks.building import build_model
from lightning_modules.networks.chain import Chain
from lightning_modules.networks.lightning_module import defines, lightning_of
from lightning_modules.networks.plugin import PluginNetwork
from lightning_modules.training.own_module.batches import (
    Loaders,
    NamedBatch,
    ValidatedLoaders,
    loader_of,
    named_batch,
    whole_images,
)
from lightning_modules.training.own_module.lent_optimizer import lending_optimizer
from lightning_modules.training.own_module.logs import ModuleLogs
from lightning_modules.training.own_module.state import (
    IN_MEMORY,
    CheckpointInMemory,
    UnsavableError,
    generator_states,
    plain,
    restore_generators,
)
from lightning_modules.training.trainer import callback_of, extended, make_trainer, running

_MIXED_PRECISIONS = {"bfloat16": "bf16-mixed", "float16": "16-mixed"}
_SEES_HOST_BATCHES = ("on_before_batch_transfer", "transfer_batch_to_device")


class _JobEnded(Exception):  # noqa: N818
    """Leaves `Trainer.fit` before the stage's end, without running the hooks that end a training."""


def plugin_of(dehazer: Dehazer) -> PluginNetwork:
    return cast(PluginNetwork, dehazer.network if isinstance(dehazer, Chain) else dehazer)


class OwnTraining:
    """Takes the place of a training method for the LightningModule in `dehazer`, which `model` describes.

    A step counts as done only when Lightning asks for the next batch. By then every hook and scheduler has
    run, also those that end an epoch, so a checkpoint of that moment resumes exactly.
    """

    has_fixed_shape = True

    def __init__(
        self,
        dehazer: Dehazer,
        model: Options,
        stage: StageSettings,
        sources: Sequence[str],
        device: torch.device,
    ) -> None:
        self.stage, self.device, self.steps_done = stage, device, 0
        self.last_step = stage.steps
        """The step after which `Trainer.fit` may return."""
        self.plugin = plugin_of(dehazer)
        self.module: Any = self.plugin.network
        self.lightning = cast(ModuleType, lightning_of(self.module))
        self.trainer: Any = None
        self.curves = Curves()
        self._chain = dehazer if isinstance(dehazer, Chain) and dehazer.before is not None else None
        self._sources = list(sources)
        self._crops: Counter[str] = Counter()
        self._generators = generator_states(device)
        """The random state that the module left, which our own work must not change."""
        # Scoring a copy cannot disturb the training, and the copy is what `evaluate` will load.
        self._scored = build_model(model).to(device)
        self._scored.load_state_dict(dehazer.state_dict())
        self._storage = extended(self.lightning.plugins.TorchCheckpointIO, CheckpointInMemory)()
        self._logs = ModuleLogs(self.lightning, self.curves)
        self._state: dict[str, Any] | None = None
        """The result of `_save`, until the next step makes it stale."""
        if ranks.count() > 1:
            synchronise_batch_norm(self.module, device)

    @property
    def crops(self) -> dict[str, int]:
        """How many crops of each source have reached the module in this stage."""
        return {name: self._crops[name] for name in self._sources}

    @property
    def scored_dehazer(self) -> Dehazer:
        """The dehazer with the weights of Lightning's checkpoint, which a callback may have averaged."""
        if self.trainer is not None:
            self._save()
        return self._scored

    def free_memory(self) -> None:
        """The module's own code decides what it keeps between steps."""

    def training_state(self) -> dict[str, Any]:
        state = self._save()
        try:
            checkpoint = plain(state["lightning"], "checkpoint")
        except UnsavableError as error:
            raise self.plugin.target.fault(f"cannot be saved: {error}") from None
        return {**state, "lightning": checkpoint, "crops": self.crops, "step": self.steps_done}

    def resume(self, state: Mapping[str, Any]) -> None:
        self._storage.held = {**state["lightning"], "hyper_parameters": dict(self.module.hparams)}
        self._generators = state["generators"][ranks.rank() % len(state["generators"])]
        self._crops, self.steps_done = Counter(state["crops"]), state["step"]

    def fit(
        self,
        batches: Iterable[Batch[Tensor]],
        after_step: Callable[[], None],
        folder: Path,
        validation: Callable[[], Mapping[str, PairReader]] = dict,
        pulse: Pulse | None = None,
        callbacks: Sequence[Any] = (),
    ) -> None:
        """Train on `batches`, which may end before the stage does.

        `folder` is the Trainer's `default_root_dir`, and `validation` opens the images of `validation_step`.
        """
        readers = validation() if defines(self.module, "validation_step") else {}
        readers = {name: reader for name, reader in readers.items() if reader.is_paired}
        data = self._data(self._micro_batches(batches, after_step), readers)
        restore_generators(self._generators, self.device)
        own_names = importer_of(self.plugin.target.code).own_names
        with ExitStack() as stack, redirect_stdout(sys.stderr), own_names, running(self.lightning):
            callbacks = [self._logs.callback, self._timing(readers, pulse or Pulse(), stack), *callbacks]
            if self.stage.part == OWN_STEP:
                callbacks.append(
                    stack.enter_context(lending_optimizer(self.module, self.stage, lambda: self.steps_done))
                )
            self.trainer = self._make_trainer(callbacks, folder)
            with suppress(_JobEnded):
                self.trainer.fit(self.module, data, ckpt_path=self._storage.held and IN_MEMORY)
                if self.steps_done + 1 != self.last_step:
                    raise self.plugin.target.fault(
                        f"ended the training after {self.steps_done + 1} of {self.stage.steps} steps. Trials "
                        "are compared at equal steps, so do not set `trainer.should_stop`, or return -1 from "
                        "`on_train_batch_start`."
                    )
                self._end_step(after_step)
                self._save()

    def _make_trainer(self, callbacks: Sequence[Any], folder: Path) -> Any:
        plugins = [self._storage]
        if precision := _MIXED_PRECISIONS.get(self.stage.precision):
            plugins.append(self.lightning.plugins.MixedPrecision(precision, self.device.type))
        self._logs.logger.save_dir = str(folder)
        trainer = make_trainer(
            self.lightning,
            self.device,
            callbacks,
            plugins,
            max_epochs=self.stage.epochs or 1,
            accumulate_grad_batches=self.stage.accumulate,
            gradient_clip_val=self.stage.clip or None,
            logger=self._logs.logger,
            # Lightning would wait for the device to read a step's values.
            log_every_n_steps=0,
            num_sanity_val_steps=0,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            default_root_dir=folder,
        )
        trainer.planned_steps = self.stage.steps
        return trainer

    def _data(self, micro_batches: Iterator[NamedBatch], readers: Mapping[str, PairReader]) -> Any:
        stage, images = self.stage, sum(map(len, readers.values()))
        data = extended(self.lightning.LightningDataModule, ValidatedLoaders if images else Loaders)()
        data.training = loader_of(
            micro_batches.__next__,
            stage.steps // (stage.epochs or 1) * stage.accumulate,
            stage.batch // ranks.count() // stage.accumulate,
        )
        if images:
            rounds = itertools.chain.from_iterable(map(whole_images, itertools.repeat(readers)))
            data.validation = loader_of(map(self._enhanced, rounds).__next__, images, 1)
        return data

    def _timing(self, readers: Mapping[str, PairReader], pulse: Pulse, outer: ExitStack) -> Any:
        """A callback that keeps the module's own validation from looking like a step that hangs."""
        stack = outer.enter_context(ExitStack())
        return callback_of(
            self.lightning,
            on_validation_start=lambda *_: stack.enter_context(pulse.scoring(readers.values())),
            on_validation_batch_end=pulse.beat,
            on_validation_end=lambda *_: stack.close(),
        )

    def _micro_batches(
        self, batches: Iterable[Batch[Tensor]], after_step: Callable[[], None]
    ) -> Iterator[NamedBatch]:
        if self.steps_done:
            restore_generators(self._generators, self.device)
            # Lightning would skip the plateau schedulers at the end of the epoch in which it resumed.
            self.trainer.fit_loop.on_iteration_done()
        device = CPU if any(defines(self.module, hook) for hook in _SEES_HOST_BATCHES) else self.device
        for batch in batches:
            drawn = torch.as_tensor(batch.source)
            every_rank = ranks.joined(drawn[:, None].tolist())
            self._crops.update(self._sources[source] for [source] in every_rank)
            self._state = None
            sides = (side.chunk(self.stage.accumulate) for side in (batch.hazy, batch.clear, drawn))
            for hazy, clear, sources in zip(*sides, strict=True):
                names = [self._sources[source] for source in sources.tolist()]
                yield self._enhanced(named_batch(hazy, clear, names, device))
            self._end_step(after_step)
        self._save()
        raise _JobEnded

    def _enhanced(self, batch: NamedBatch) -> NamedBatch:
        if self._chain is not None:
            self._chain.before.to(batch["hazy"].device)  # type: ignore[union-attr]
            batch["hazy"] = self._chain.enhance_input(batch["hazy"]).contiguous()
        return batch

    def _end_step(self, after_step: Callable[[], None]) -> None:
        self.steps_done += 1
        self._logs.end_step(self.trainer)
        self._generators = generator_states(self.device)
        after_step()
        restore_generators(self._generators, self.device)

    def _save(self) -> dict[str, Any]:
        """Take Lightning's checkpoint on every rank, and give the scored copy rank 0's weights."""
        if self._state is None:
            self.trainer.save_checkpoint(IN_MEMORY, weights_only=False)
            checkpoint = self._storage.take() or {}
            # The record holds the module's arguments, and they may be any object.
            checkpoint.pop("hyper_parameters", None)
            checkpoint.pop("hparams_type", None)
            weights = self.module.state_dict()
            saved = checkpoint.get("state_dict", {})
            weights.update({name: saved[name] for name in weights if name in saved})
            copy = plugin_of(self._scored).network
            copy.load_state_dict(weights)
            if ranks.count() > 1:
                for tensor in filter(torch.is_tensor, copy.state_dict().values()):
                    torch.distributed.broadcast(tensor, 0)
            self._state = {"lightning": checkpoint, "generators": ranks.gathered(self._generators)}
        return self._state
