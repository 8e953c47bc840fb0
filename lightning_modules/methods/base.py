"""The base class of training methods: optimiser steps, curves, moving average and resuming."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, cast

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import get_ema_multi_avg_fn

from data_shards.stream.batch import Batch
from lightning_modules.dehazer import Dehazer, Prediction
from lightning_modules.distributed import ranks
from lightning_modules.distributed.batch_norm import synchronise_batch_norm
from lightning_modules.hardware.devices import CPU
from lightning_modules.jobs.schema import Options, RuntimeConfig, StageSettings
from lightning_modules.losses.base import Comparison
from lightning_modules.losses.weighted import WeightedLoss, added
from lightning_modules.methods import compiling
from lightning_modules.methods.curves import Curves
from lightning_modules.methods.optimizers.base import USUAL_MOMENTUM
from lightning_modules.methods.step_graph import StepGraph, can_capture
from lightning_modules.methods.stepper import Stepper
from lightning_modules.networks.chain import Chain
from lightning_modules.tensors import Pairs, micro_batches, scaled


class StepInput(NamedTuple):
    micro_batches: list[Pairs]
    sources: list[int]
    """The source of each crop, over all ranks."""


class TrainingMethod(LightningModule):
    """Trains one part of a dehazer for one stage. A subclass implements `loss`."""

    selects_crops: ClassVar[bool] = False
    """Whether `select` drops crops. It then runs on the CPU, so that it never waits for the GPU."""
    repeats_its_kernels: ClassVar[bool] = True
    """Whether every step launches the same kernels. A subclass that decides things on the host clears it."""
    momentum: ClassVar[float] = USUAL_MOMENTUM
    """SGD's momentum and Adam's first beta, unless the optimiser's options set them."""

    def __init__(
        self, dehazer: Dehazer, stage: StageSettings, sources: Sequence[str], device: torch.device = CPU
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.dehazer = dehazer.eval().requires_grad_(False)
        self.stage = stage
        part = dehazer.parts()[stage.part]
        self.image_loss = WeightedLoss(stage.loss) if part.takes_loss else None
        self.network: Any = part.network
        self.average = copy.deepcopy(dehazer) if stage.ema else None
        self.learner().train().requires_grad_(True)
        self._ranks = ranks.count()
        self._norms = synchronise_batch_norm(self.learner(), device) if self._ranks > 1 else []
        self._seed = torch.initial_seed()
        self.steps_done = 0
        self.sources = list(sources)
        self._crops = [0] * len(sources)
        terms = self.image_loss.names if self.image_loss else []
        self.curves = Curves(only_term=terms[0] if len(terms) == 1 else None)
        self.steppers: list[Stepper] = []
        self._resumed_optimizers: list[dict[str, Any]] = []
        self._resumed_scalers: list[dict[str, Any]] = []
        self._predict: Callable[[Dehazer, Tensor], Prediction] = compiling.predict
        self._graph: StepGraph | None = None

    def learner(self) -> nn.Module:
        """The module whose weights this stage changes."""
        network: nn.Module = self.network
        return network

    def loss(self, pairs: Pairs) -> Tensor:
        """Return the mean loss of one micro-batch."""
        raise NotImplementedError

    def optimised(self) -> dict[str, nn.Module]:
        """The module of each optimiser, by the suffix of that optimiser's curves."""
        return {"": self.learner()}

    def update(self, batch: list[Pairs]) -> Tensor | None:
        """Take one optimiser step, and return the loss to report, or None if the step was skipped."""
        loss = (self._graph or self._passes)(batch)
        self.steppers[0].step()
        return loss

    def take_step(self, stepper: Stepper, loss: Callable[[Pairs], Tensor], batch: list[Pairs]) -> Tensor:
        """Step one of several optimisers on `loss`, and return this rank's value of it."""
        value = self._accumulate(stepper, loss, batch)
        stepper.step()
        return value

    def _passes(self, batch: list[Pairs]) -> Tensor:
        return self._accumulate(self.steppers[0], self.loss, batch)

    def _accumulate(self, stepper: Stepper, loss: Callable[[Pairs], Tensor], batch: list[Pairs]) -> Tensor:
        """Sum the gradients of `loss` over the micro-batches, and return this rank's loss."""
        stepper.zero_grad()
        if not self._norms:
            batch = [pairs for pairs in batch if pairs.share] or batch[:1]
        values = []
        for pairs in batch:
            for norm in self._norms:
                norm.counted = pairs.share > 0
            value = scaled(loss(pairs), self._weight(pairs))
            self._backward(stepper.scaled(value), is_last=pairs is batch[-1])
            values.append(value.detach())
        return added(values)

    def _weight(self, pairs: Pairs) -> float:
        """Shares are of the whole batch, and DDP and the curves take the mean over the ranks."""
        return pairs.share * self._ranks

    def log_terms(self, terms: Iterable[tuple[str, Tensor]], pairs: Pairs) -> None:
        """Log the named terms that add up to the loss of the micro-batch `pairs`."""
        for name, term in terms:
            self.curves.add_term(name, term, self._weight(pairs))

    def _backward(self, loss: Tensor, is_last: bool) -> None:
        """Backpropagate. The ranks all-reduce their gradients only with the last micro-batch."""
        if self._ranks == 1:
            loss.backward()
            return
        strategy = cast(DDPStrategy, self.trainer.strategy)
        with nullcontext() if is_last else strategy.block_backward_sync():
            self.manual_backward(loss)

    def autocast(self) -> AbstractContextManager[object]:
        """Autocast for the network's forward pass only, because losses such as SSIM need float32."""
        if self.stage.precision == "float32":
            return nullcontext()
        return torch.autocast(self.device.type, getattr(torch, self.stage.precision))

    @property
    def has_fixed_shape(self) -> bool:
        """Whether the network's input has the same shape at every step."""
        return self.stage.crop != "full" and not self.selects_crops

    def speed_up(self, model: Options, runtime: RuntimeConfig, device: torch.device) -> None:
        """Use a CUDA graph and `torch.compile`, where `runtime` asks for them and this stage allows it."""
        is_repeated = self.has_fixed_shape and self.repeats_its_kernels
        if runtime.cuda_graph and is_repeated and can_capture(model, self.stage, device):
            self._graph = StepGraph(self._passes, self.learner().parameters(), self.curves)
        if runtime.compile:
            self._predict = compiling.compiled_predict(
                model, self.stage, device, fixed_shape=self.has_fixed_shape, is_captured=bool(self._graph)
            )

    def free_memory(self) -> None:
        """Free what only the steps need, before images are scored."""
        if self._graph:
            self._graph.release()

    def predict(self, network: Dehazer, images: Tensor) -> Prediction:
        with self.autocast():
            return self._predict(network, images)

    def compare(self, prediction: Prediction, pairs: Pairs, teacher_features: Tensor | None = None) -> Tensor:
        """The stage's weighted loss, summed over every resolution that the network predicts."""
        image_loss = self.image_loss
        assert image_loss is not None
        image = prediction.image.float()
        full_size = Comparison(image, pairs.clear, pairs.hazy, prediction.features, teacher_features)
        sizes = [image_loss.terms(full_size)]
        for output in prediction.smaller:
            clear = F.interpolate(pairs.clear, output.shape[-2:], mode="bilinear")
            hazy = F.interpolate(pairs.hazy, output.shape[-2:], mode="bilinear")
            sizes.append(image_loss.terms(Comparison(output.float(), clear, hazy)))
        if len(image_loss.names) > 1:
            for terms in sizes:
                self.log_terms(zip(image_loss.names, terms, strict=True), pairs)
        return added(list(map(added, sizes)))

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        self.steppers = [
            Stepper(self.stage, module.parameters(), self.momentum, self.device, self.curves, suffix)
            for suffix, module in self.optimised().items()
        ]
        for stepper, state in zip(self.steppers, self._resumed_optimizers, strict=False):
            stepper.resume(state, self.stage.steps_before + self.steps_done)
        for stepper, state in zip(self.steppers, self._resumed_scalers, strict=False):
            stepper.resume_scaler(state)
        return [stepper.optimizer for stepper in self.steppers]

    def select(self, pairs: Pairs) -> Pairs:
        """The crops that this method learns from. A subclass that drops some sets `selects_crops`."""
        return pairs

    def chain(self) -> Dehazer:
        """The dehazer whose `before` enhancer, if it has one, prepares the network's input."""
        return self.dehazer

    def _on_device(self, batch: Batch[Tensor], device: torch.device) -> StepInput:
        own = zip(batch.source.tolist(), batch.size.tolist(), strict=True)
        whole = ranks.joined([[source, *size] for source, size in own])
        chain = self.chain()
        enhances_on_host = isinstance(chain, Chain) and chain.before is not None and chain.before.runs_on_host
        first_device = CPU if self.selects_crops or enhances_on_host else device
        parts = []
        for pairs in micro_batches(batch, [row[1:] for row in whole], self.stage.accumulate, first_device):
            pairs = self.select(pairs)
            if isinstance(chain, Chain):
                pairs = pairs if enhances_on_host else pairs.to(device)
                pairs = pairs._replace(hazy=chain.enhance_input(pairs.hazy))
            parts.append(pairs if first_device is device else pairs.to(device))
        return StepInput(parts, [row[0] for row in whole])

    def training_step(self, batches: Iterable[Batch[Tensor]]) -> None:
        """Take a step on each batch of a group."""
        for batch in batches:
            self._step(self._on_device(batch, self.device))

    def _step(self, batch: StepInput) -> None:
        step = self.stage.steps_before + self.steps_done
        if self._ranks > 1:
            # Each rank needs its own dropout masks, but a checkpoint holds only rank 0's random state.
            torch.manual_seed(hash((self._seed, step, ranks.rank())))
        for stepper in self.steppers:
            stepper.set_rate(step)
        if (loss := self.update(batch.micro_batches)) is not None:
            self.curves.add_loss(loss)
        for source in batch.sources:
            self._crops[source] += 1
        self.steps_done += 1
        if self.stage.ema:
            # The decay starts low, or a short run would be scored mostly on its initial weights.
            decay = min(self.stage.ema, (step + 1) / (step + 10))
            get_ema_multi_avg_fn(decay)(*self._averaged_and_current, None)

    @cached_property
    def _averaged_and_current(self) -> list[list[Tensor]]:
        """The tensors of both models. They are listed at the first step, once they are on their device."""
        return [
            [tensor for tensor in (*side.parameters(), *side.buffers()) if tensor.is_floating_point()]
            for side in (self.scored_dehazer, self.dehazer)
        ]

    @property
    def scored_dehazer(self) -> Dehazer:
        return self.dehazer if self.average is None else self.average

    @property
    def crops(self) -> dict[str, int]:
        """How many crops of each source have reached the model in this stage."""
        return dict(zip(self.sources, self._crops, strict=True))

    def training_state(self) -> dict[str, Any]:
        return {
            "weights": self.dehazer.state_dict(),
            "optimizers": [stepper.optimizer.state_dict() for stepper in self.steppers],
            "scalers": [stepper.scaler_state() for stepper in self.steppers],
            "crops": self.crops,
            "step": self.steps_done,
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        """Resume from a `training_state`. The constructor already received the averaged weights."""
        self.dehazer.load_state_dict(state["weights"])
        self._resumed_optimizers, self._resumed_scalers = state["optimizers"], state.get("scalers", [])
        self._crops = [state["crops"].get(source, 0) for source in self.sources]
        self.steps_done = state["step"]
