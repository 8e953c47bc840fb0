"""Trains a user's LightningModule for a few steps, to refuse now what would later give a wrong result."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from data_shards.common.plugins.target import PluginError
from data_shards.storage.pairs import PairReader
from data_shards.stream.batch import Batch
from lightning_modules.jobs.schema import Options, StageSettings
from lightning_modules.networks.building import build_model
from lightning_modules.scoring.sources import evaluating
from lightning_modules.training.own_module.refusals import (
    code_about_epochs,
    refuse_callbacks,
    scheduler_by_epoch,
)
from lightning_modules.training.own_module.state import keeping_generators, seed_generators
from lightning_modules.training.own_module.training import OwnTraining, plugin_of
from lightning_modules.training.trainer import callback_of

STEPS = 3
MOST_EPOCHS = 12
NOISE_MARGIN = 10
"""A resumed run may differ from a whole one by this many times what two whole ones do, as on a GPU."""

Size = tuple[int, int]


def rehearse(model: Options, stage: StageSettings, validated: Size | None, device: torch.device) -> None:
    """Raise a `PluginError` if the module in `model` cannot be trained, scored or resumed faithfully.

    It runs the first steps of `stage` on random images, and validates on one of the size `validated`.
    """
    with keeping_generators(device):
        new = partial(_Rehearsal, model, stage, validated, device, min(STEPS, stage.steps))
        whole = new().run()
        whole.check_scoring()
        _check_resuming(whole, new)
        if (epochs := stage.epochs or 1) > 1 and code_about_epochs(whole.trainer):
            # Epochs of one step show whether what changes with the epoch survives an interruption.
            short = stage.model_copy(update={"steps": epochs, "schedule": "constant", "warmup": 0})
            new = partial(_Rehearsal, model, short, validated, device, min(MOST_EPOCHS, epochs))
            try:
                whole = new().run()
            except PluginError as error:
                if is_refusal(error):
                    raise
                return  # Its schedule may need longer epochs.
            _check_resuming(whole, new)


def is_refusal(error: PluginError) -> bool:
    """Whether we found the fault. Otherwise the user's code raised, perhaps only at a rehearsal's sizes."""
    return error.__cause__ is None


def _check_resuming(whole: "_Rehearsal", new: Callable[[], "_Rehearsal"]) -> None:
    """Interrupt a `new` rehearsal before its last step, and compare its end with that of the `whole` one."""
    if whole.last_step == 1:
        return
    resumed = new().run(new().run(until=whole.last_step - 1).saved())
    counters, weights = whole.differences(resumed)
    if not (counters or weights):
        return
    unsteady, noise = whole.differences(new().run())
    changed = [f"self.{name}" for name in counters if name not in unsteady]
    changed += [name for name, gap in weights.items() if gap > NOISE_MARGIN * max(noise.values(), default=0)]
    if changed:
        raise whole.fault(
            f"does not resume exactly: `{changed[0]}` ends differently if the training is interrupted, as it "
            "is at a pruning rung or a time limit. Keep all state in buffers or in `on_save_checkpoint` and "
            "`on_load_checkpoint`, or derive it from `global_step` or `current_epoch` at each step. Do not "
            "reset it in `on_train_start`."
        )


class _MadeUpPairs(list[Any]):
    """Stands in for a `PairReader`."""

    is_paired = True


class _Rehearsal(OwnTraining):
    def __init__(
        self, model: Options, stage: StageSettings, validated: Size | None, device: torch.device, steps: int
    ) -> None:
        seed_generators(0)
        super().__init__(build_model(model), model, stage, sorted(stage.augment), device)
        self.fault = self.plugin.target.fault
        self._validated = validated
        self._built = set(self.module.state_dict())
        self._has_backpropagated = False
        self._logged_in_training: set[str] = set()
        self._logged_in_validation: set[str] = set()
        self._before_validation: dict[str, Tensor] = {}
        self._in_validation: dict[str, Tensor] = {}
        self._validated_layers: set[str] = set()
        self.last_step = steps

    def run(self, state: Mapping[str, Any] | None = None, until: int | None = None) -> "_Rehearsal":
        """Train from the saved `state` or from the start, and to the end or `until` an interruption."""
        if state:
            self.resume(state)
        steps = range(self.steps_done, until or self.last_step)
        checks = callback_of(
            self.lightning,
            setup=lambda trainer, *_, **__: refuse_callbacks(self.plugin, trainer.callbacks, self.lightning),
            on_train_start=self._check_epochs,
            on_before_backward=self._note_backward,
            on_train_batch_end=self._check_step,
            on_validation_start=self._begin_validation,
            on_validation_batch_start=self._note_validated_weights,
            on_validation_end=self._end_validation,
        )
        with (
            TemporaryDirectory() as folder,
            self.plugin.target.blamed("when it was resumed" if state else "in training"),
            self._noting_layers(self.module, self._validated_layers, lambda: self.trainer.validating),
        ):
            self.fit(map(self._batch, steps), lambda: None, Path(folder), self._images, callbacks=[checks])
        return self

    def saved(self) -> dict[str, Any]:
        with self.plugin.target.blamed("when its checkpoint was saved and loaded"):
            torch.save(self.training_state(), file := io.BytesIO())
            return cast(dict[str, Any], torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=True))

    def differences(self, other: "_Rehearsal") -> tuple[list[str], dict[str, float]]:
        """The counters in which the two modules differ, and the differences of their scored weights."""
        own, theirs = vars(self.module), vars(other.module)
        counters = [name for name, value in own.items() if type(value) is int and theirs.get(name) != value]
        weights = (_weights(plugin_of(each.scored_dehazer).network) for each in (self, other))
        return counters, _differences(*weights)

    def check_scoring(self) -> None:
        if not (self._has_backpropagated or self.module.automatic_optimization):
            raise self.fault("never calls `self.manual_backward`. Ranks share no gradients without it.")
        self._check_monitors()
        scored, layers = plugin_of(self.scored_dehazer), set[str]()
        with self._noting_layers(scored.network, layers, lambda: True):
            output = self._output(scored)
        weights = _weights(scored.network)
        if not _differences(weights, _weights(self.module)) and not torch.allclose(
            output, self._output(self.plugin.to(self.device)), atol=1e-4, equal_nan=True
        ):
            raise self.fault(
                "gives another output once it is rebuilt from its `state_dict`. Keep everything that "
                "`forward` uses, such as a moving average, in submodules or buffers."
            )
        if self._validated_layers and layers and layers.isdisjoint(self._validated_layers):
            raise self.fault(
                f"validates with `{min(self._validated_layers)}`, but `forward` is what is scored, and it "
                f"runs `{min(layers)}`. Make `forward` use the same layers when `self.training` is false.",
                self.module.validation_step,
            )
        if all(_differences(self._in_validation, each) for each in (self._before_validation, weights)):
            raise self.fault(
                "swaps in other weights to validate, but those would not be scored. Put them in "
                '`checkpoint["state_dict"]` in `on_save_checkpoint`, or copy them in `on_train_end`.'
            )

    def _check_epochs(self, trainer: Any, _: object) -> None:
        if self.stage.epochs is None and (use := scheduler_by_epoch(trainer) or code_about_epochs(trainer)):
            raise self.fault(
                f"{use}, but a trial has only `steps`. Add `epochs` to the trial: the number of equal epochs "
                "into which its steps are divided."
            )

    def _check_monitors(self) -> None:
        for config in self.trainer.lr_scheduler_configs:
            # The running means of a training epoch are not in Lightning's checkpoint.
            is_validated = config.interval == "epoch" and config.monitor in self._logged_in_validation
            if config.reduce_on_plateau and self.module.automatic_optimization and not is_validated:
                raise self.fault(
                    f"has a plateau scheduler on `{config.monitor}`. It must step once an epoch, on a "
                    "value that `validation_step` logs, and the sweep must have validation scenes.",
                    self.module.configure_optimizers,
                )

    def _note_backward(self, *_: object) -> None:
        self._has_backpropagated = True

    def _check_step(self, trainer: Any, *_: object) -> None:
        if late := sorted(set(self.module.state_dict()) ^ self._built):
            raise self.fault(
                f"adds or removes `{late[0]}` after it was built, so `evaluate` could not load its weights. "
                "Create every layer in the constructor."
            )
        self._logged_in_training.update(trainer.callback_metrics)
        trainer.should_stop |= self.steps_done + 1 == self.last_step

    def _begin_validation(self, trainer: Any, _: object) -> None:
        self._before_validation = _weights(self.module)

    def _note_validated_weights(self, *_: object) -> None:
        self._in_validation = _weights(self.module)

    def _end_validation(self, trainer: Any, _: object) -> None:
        self._logged_in_validation.update(set(trainer.callback_metrics) - self._logged_in_training)

    def _batch(self, step: int) -> Batch[Tensor]:
        count, side = self.stage.batch, cast(int, self.stage.crop)
        pixels = np.random.default_rng(step).integers(0, 256, (2, count, side, side, 3), np.uint8)
        hazy, clear = torch.from_numpy(pixels)
        rows = torch.arange(count)
        return Batch(hazy, clear, rows % len(self.stage.augment), rows, torch.full((count, 2), side))

    def _images(self) -> Mapping[str, PairReader]:
        if self._validated is None:
            return {}
        pair = np.random.default_rng(0).integers(0, 256, (2, *self._validated, 3), np.uint8)
        return {min(self.stage.augment): cast(PairReader, _MadeUpPairs([pair]))}

    def _output(self, dehazer: Any) -> Tensor:
        seed_generators(0)
        side = cast(int, self.stage.crop)
        with evaluating(dehazer):
            return cast(Tensor, dehazer(torch.rand(1, 3, side, side).to(self.device)))

    @staticmethod
    @contextmanager
    def _noting_layers(module: nn.Module, ran: set[str], is_wanted: Callable[[], bool]) -> Iterator[None]:
        """Add to `ran` the name of each layer with weights that runs in the block."""
        names = {
            layer: name for name, layer in module.named_modules() if name and list(layer.parameters(False))
        }

        def note(layer: nn.Module, _: object) -> None:
            if layer in names and is_wanted():
                ran.add(names[layer])

        with nn.modules.module.register_module_forward_pre_hook(note):
            yield


def _weights(module: nn.Module) -> dict[str, Tensor]:
    return {
        name: each.to("cpu", copy=True) for name, each in module.state_dict().items() if torch.is_tensor(each)
    }


def _differences(one: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> dict[str, float]:
    """The largest difference in each tensor that differs."""
    gaps = {
        name: (each.double() - other[name].double()).abs().nan_to_num().max().item()
        for name, each in one.items()
        if name in other and each.numel()
    }
    return {name: gap for name, gap in gaps.items() if gap}
